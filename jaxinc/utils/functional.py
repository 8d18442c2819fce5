"""Partial application that compares by value, for use as a compilation cache key."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any


@dataclasses.dataclass(frozen=True)
class _BoundFunction:
    function: Callable[..., Any]
    arguments: tuple[Hashable, ...]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*self.arguments, *arguments)

    @property
    def __name__(self) -> str:
        """JAX names compiled programs after it."""
        return getattr(self.function, "__name__", type(self.function).__name__)


def bind(function: Callable[..., Any], *arguments: Hashable) -> Callable[..., Any]:
    """Like `functools.partial`, but equal arguments give equal, equally hashed results.

    Compiled programs are cached by function, so a bound function compiles once for all tasks.

    Args:
        function: A module-level function or a method, not a lambda created for this call.
        *arguments: Hashable values for its first parameters.

    Returns:
        A function of the remaining positional parameters.

    Example:
        >>> bind(pow, 2)(5), bind(pow, 2) == bind(pow, 2)
        (32, True)
    """
    return _BoundFunction(function, arguments)
