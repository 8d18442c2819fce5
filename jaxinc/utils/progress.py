"""Progress bars for long loops. They are disabled unless a caller enables them."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

_is_enabled = contextvars.ContextVar("progress_bars_enabled", default=False)


@contextlib.contextmanager
def enable_progress_bars(enabled: bool = True) -> Iterator[None]:
    """Enable or disable progress bars within the context."""
    token = _is_enabled.set(enabled)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def create_progress_bar(
    label: str, total: int, unit: str, items: Iterable[Any] | None = None
) -> tqdm:
    """Return a bar that is displayed only on a terminal, and is erased when it closes."""
    disable = None if _is_enabled.get() else True
    return tqdm(
        items, desc=label, total=total, unit=unit, leave=False, disable=disable, smoothing=0.05
    )
