"""Sampling of the process's resident memory."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import psutil

_SAMPLE_INTERVAL_SECONDS = 0.02


@contextlib.contextmanager
def track_peak_memory() -> Iterator[Callable[[], int]]:
    """Yield a function that returns the peak resident set size, in bytes, within the context."""
    process, stop_event = psutil.Process(), threading.Event()
    peak_bytes = process.memory_info().rss

    def sample_memory() -> None:
        nonlocal peak_bytes
        while not stop_event.wait(_SAMPLE_INTERVAL_SECONDS):
            peak_bytes = max(peak_bytes, process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield lambda: peak_bytes
    finally:
        stop_event.set()
