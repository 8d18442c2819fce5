"""An ordered, bounded parallel map. `Executor.map` has `buffersize` only from Python 3.14."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_DEFAULT_THREAD_COUNT = min(os.cpu_count() or 1, 16)


def map_in_threads(
    function: Callable[[Any], Any],
    inputs: Iterable[Any],
    thread_count: int = _DEFAULT_THREAD_COUNT,
) -> Iterator[Any]:
    """Yield `function(item)` for each item, in order, with a bounded number of pending results.

    Args:
        function: Called in worker threads. A single item is processed in the calling thread.
        inputs: Consumed lazily.
        thread_count: The number of worker threads.
    """
    remaining = iter(inputs)
    if len(first_items := list(itertools.islice(remaining, 2))) < 2:
        yield from map(function, first_items)
        return
    pending: collections.deque[Future[Any]] = collections.deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in itertools.chain(first_items, remaining):
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
