"""A map over this machine's cores, for work before any cluster starts.

The pools of `multiprocessing` do not serve: a fork is unsafe once torch or Ray has threads, and a spawned child
imports the main program again, which takes seconds for a job and runs a script that has no `__main__` guard twice.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_PROCESSES = 16
ALONE_SECONDS = 0.3
"""About what a process takes to start. Work that is done sooner starts none."""
LARGEST_CHUNK = 32


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ProcessPool:
    def __init__(self, processes: int | None = None, alone_seconds: float = ALONE_SECONDS) -> None:
        self._size = processes or min(usable_cores(), MOST_PROCESSES)
        self._alone_seconds = alone_seconds
        self._threads = ThreadPoolExecutor(self._size)
        self._children: dict[int, Any] = {}
        """Each thread feeds a process of its own."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Results in order. The function must be one that a new process can import."""
        done = 0
        while done < len(items) and (self._alone_seconds > 0 or self._size == 1):
            started = time.monotonic()
            yield function(items[done])
            done, self._alone_seconds = done + 1, self._alone_seconds - (time.monotonic() - started)
        size = min(LARGEST_CHUNK, 1 + (len(items) - done) // (8 * self._size))
        chunks = [items[start : start + size] for start in range(done, len(items), size)]
        for results in self._threads.map(partial(self._in_child, function), chunks):
            yield from results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in list(self._children.values()):
            child.kill()
        self._threads.shutdown()
        for child in self._children.values():
            child.communicate()

    def _in_child(self, function: Callable[[Item], Result], chunk: Sequence[Item]) -> list[Result]:
        if (thread := threading.get_ident()) not in self._children:
            self._children[thread] = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],  # -P: no module comes from the working folder.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C goes to the parent alone, which then ends its children.
            )
        child = self._children[thread]
        try:
            pickle.dump((function, chunk), child.stdin)
            child.stdin.flush()
            return pickle.load(child.stdout)
        except (EOFError, BrokenPipeError) as error:
            raise RuntimeError(f"A process ended with status {child.wait()} while it worked on {chunk}.") from error


def _serve() -> None:
    with suppress(EOFError, BrokenPipeError):  # The parent has gone.
        while True:
            function, chunk = pickle.load(sys.stdin.buffer)
            pickle.dump([function(item) for item in chunk], sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
