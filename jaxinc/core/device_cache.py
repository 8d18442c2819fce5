"""The device parameters that are derived from a state, cached outside the state."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from jaxinc.core.state import State

# A state's parameters can be as large as the state, and callers often keep many states.
_MAX_RECENT_STATES = 3


class DeviceCache:
    """The cached values of one state."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def get[Value](self, key: Hashable, build: Callable[[], Value]) -> Value:
        """Return `build()`, computed once per `key`. The value must not refer to the state."""
        if key not in self._values:
            self._values[key] = build()
        return self._values[key]


_lock = threading.Lock()
_live_caches = weakref.WeakKeyDictionary[State, weakref.ref[DeviceCache]]()
_recent_caches = weakref.WeakKeyDictionary[State, DeviceCache]()  # least recently used first


def get_device_cache(state: State) -> DeviceCache:
    """Return the cache of `state`.

    It exists while the state is among the most recently used, or a `Predictor` refers to it.
    """
    with _lock:
        reference = _live_caches.get(state)
        cache = (reference and reference()) or DeviceCache()
        _live_caches[state] = weakref.ref(cache)
        _recent_caches.pop(state, None)
        _recent_caches[state] = cache
        for evicted_state in list(_recent_caches)[:-_MAX_RECENT_STATES]:
            del _recent_caches[evicted_state]
        return cache
