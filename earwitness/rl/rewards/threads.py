"""Threads and an event loop for code that may hang. None of them keeps the process alive."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

_Work = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
_ASYNC_THREADS = 64
_starting_loop = threading.Lock()


class DaemonPool(ThreadPoolExecutor):
    """Python joins a ThreadPoolExecutor's own threads at exit. It is the base only since asyncio takes no other."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._work, self._room = _Work(), threading.Semaphore(size)
        weakref.finalize(self, self._work.put, None)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = Future[Any]()
        self._work.put((future, partial(function, *args, **kwargs)))
        if self._room.acquire(blocking=False):
            threading.Thread(target=_serve, args=(self._work,), name="reward", daemon=True).start()
        return future


def wait_for(awaitable: Awaitable[Any]) -> Any:
    """All run on one event loop, since an async client belongs to the loop that first used it."""

    async def result() -> Any:
        try:
            return await awaitable
        except SystemExit as error:  # It would stop the loop, and every other reward on it.
            raise RuntimeError(f"it raised {error!r}") from error

    with _starting_loop:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(result(), loop).result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonPool(_ASYNC_THREADS))
    threading.Thread(target=loop.run_forever, name="async-rewards", daemon=True).start()
    return loop


def _serve(work: _Work) -> None:
    while job := work.get():
        _settle(*job)
        del job  # Or an idle thread would keep its pool from being collected.
    work.put(None)  # For the next thread.


def _settle(future: Future[Any], function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:  # `result` raises it.
            future.set_exception(error)
