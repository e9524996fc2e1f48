import os
import subprocess
import sys

import pytest

from actors.process import OPENMP
from tests.helpers import ROOT

SCRIPT = """import ctypes, time, torch
from actors.spinning import hold_team, loaded_openmp

def idle_seconds():
    # The CPU time that a team of two burns while it has nothing to do.
    ctypes.CDLL(loaded_openmp()).GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
    started = time.process_time()
    time.sleep(0.5)
    return time.process_time() - started

spinning = idle_seconds()
hold_team(loaded_openmp())
time.sleep(0.2)
print(spinning, idle_seconds())"""


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs GNU's OpenMP and two cores")
def test_openmp_stops_spinning_while_one_more_team_is_held():
    environment = os.environ | OPENMP | {"GOMP_SPINCOUNT": "infinite"}
    spinning, held = map(
        float, subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, env=environment).split()
    )
    assert held < 0.02 < spinning
