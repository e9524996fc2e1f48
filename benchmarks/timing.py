"""How every benchmark measures, and how it prints."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


def rounds(work: Callable[[], object], count: int) -> list[float]:
    """Seconds for each of `count` calls, after one that warms up."""
    seconds = []
    for _ in range(count + 1):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


def summarise(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.3g} s ({min(seconds):.3g} to {max(seconds):.3g})"


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    return f"{statistics.median(theirs) / statistics.median(ours):.1f}x"


@contextmanager
def busy_cores() -> Iterator[None]:
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()


def watch(command: Sequence[Any], **options: Any) -> tuple[float, float]:
    """A command's seconds, and the most gigabytes that it and its descendants held, with shared pages counted once."""
    import psutil

    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, **({"stdout": sys.stderr} | options))
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)]))
        with suppress(psutil.TimeoutExpired):
            process.wait(min(1.0, 0.05 + (time.perf_counter() - started) / 10))  # Looking takes time from the job.
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak / 1e9
