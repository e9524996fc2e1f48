"""Reading ahead on threads, so that a device does not wait for files."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
THREADS = min(8, os.cpu_count() or 1)


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 32, threads: int = THREADS
) -> Iterator[Result]:
    """`map(function, items)`, with up to `ahead` later results being made while the caller works on one."""
    pool = ThreadPoolExecutor(threads, "prefetch")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
