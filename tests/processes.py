"""Jobs as processes of their own, watched from outside as a user would."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

from actors.cluster import LOOPBACK
from tests.helpers import ROOT


def wait_for(condition, seconds=240, every=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true in {seconds} s"
        time.sleep(every)
    return found


def guarded(folder):
    """An environment that knows no cluster, and logs and refuses any reach past loopback."""
    environment = {name: value for name, value in os.environ.items() if name not in LOOPBACK and "RAY_" not in name}
    return environment | {"PYTHONPATH": f"{ROOT}/tests/guard:{ROOT}", "GUARD_LOG": str(folder / "guard.log")}


class Job:
    def __init__(self, command, log, environment, cwd=ROOT):
        self.log, self.descendants = log, set()
        with log.open("a") as file:
            pipes = {"stdout": file, "stderr": subprocess.STDOUT}
            self.process = psutil.Popen(command, cwd=cwd, env=environment, start_new_session=True, **pipes)

    @classmethod
    def of(cls, name, flags, *more, **named):
        return cls([sys.executable, ROOT / f"jobs/{name}.py", *flags], *more, **named)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.kill()

    @property
    def output(self):
        return self.log.read_text()

    def until(self, condition, every=0.05):
        def check():
            assert self.process.poll() is None, f"The job ended too early:\n{self.output[-4000:]}"
            return condition()

        return wait_for(check, every=every)

    def titled(self, start=""):
        """Ray names each process after its actor or task."""
        found = []
        with contextlib.suppress(psutil.Error):
            self.descendants.update(self.process.children(recursive=True))
        for process in sorted(self.descendants, key=lambda process: process.pid):
            with contextlib.suppress(psutil.Error):
                if process.is_running() and " ".join(process.cmdline()).lower().startswith(start):
                    found.append(process)
        return found

    def ends_with(self, status):
        """And leaves no process behind."""
        wait_for(lambda: self.titled() is None or self.process.poll() is not None, every=0.5)
        assert self.process.returncode == status, f"Status {self.process.returncode}:\n{self.output[-4000:]}"
        wait_for(lambda: not any(map(alive, self.descendants)), seconds=30)


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
