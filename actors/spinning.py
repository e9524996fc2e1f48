"""OpenMP's idle threads should spin on a quiet machine, and sleep on a busy one.

Waking a thread is slow, so a step that never spins takes half as long again. But beside other work a spinning thread
takes the time of the very one that it waits for, and a step takes ten times as long. GNU's OpenMP, which torch uses on
Linux, fixes its policy when it loads, except that it stops spinning while it manages more threads than there are cores.
So for as long as the machine is busy, this keeps one more team of them asleep. No result changes.
"""

import ctypes
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

LOOK_EVERY_SECONDS = 0.25
BUSY_SHARE = 0.1
"""The machine is busy if our threads wait for a core for this share of the time."""
CALM_LOOKS = 4


def spin_only_when_quiet() -> None:
    if Path("/proc/self/schedstat").exists():
        threading.Thread(target=_watch, name="openmp-watch", daemon=True).start()


def hold_team(library: str) -> threading.Event:
    """Start the team, which lasts until the event is set."""
    release, cores = threading.Event(), len(os.sched_getaffinity(0))

    def hold() -> None:
        ctypes.CDLL(library).GOMP_parallel(ctypes.CDLL(None).getpid, None, cores + 1, 0)
        release.wait()

    threading.Thread(target=hold, name="openmp-team", daemon=True).start()
    return release


def loaded_openmp() -> str | None:
    found = re.search(r"/.*/libgomp[^/\n]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return found[0] if found else None


def _watch() -> None:
    release, calm, before = None, 0, _seconds_waiting()
    while True:
        time.sleep(LOOK_EVERY_SECONDS)
        before, waited = (now := _seconds_waiting()), now - before
        calm = 0 if waited > BUSY_SHARE * LOOK_EVERY_SECONDS else calm + 1
        if not (calm or release) and (library := loaded_openmp()):
            release = hold_team(library)
        elif release and calm >= CALM_LOOKS:
            release.set()
            release = None


def _seconds_waiting() -> float:
    """How long this process's threads have been ready to run, with no core to run on."""
    nanoseconds = 0
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb") as file:  # It may just have ended.
            nanoseconds += int(file.read().split()[1])
    return nanoseconds / 1e9
