import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
import ray

from actors.compute import Devices, Slot
from actors.placement import reserve
from actors.pool import Pool
from actors.recovery import RESTARTS, Lost, with_restarts
from earwitness.runs.folder import Run
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("cluster")


def die_once_at_two(_, number, marker):
    if number == 2 and not marker.exists():
        marker.touch()
        os._exit(1)
    return number


def hang(_):
    time.sleep(600)


def test_a_dead_actors_work_is_redone_and_a_silent_one_is_given_up(tmp_path):
    with reserve([{"CPU": 0.25}], "The test's actor", Devices("cpu", 30)) as reservation:
        pool = Pool("analyzer", [object], reservation, [Slot(0, 0, 1)], RESTARTS)
        assert list(pool.map(die_once_at_two, range(6), tmp_path / "died")) == list(range(6))
        assert (tmp_path / "died").exists()
        pool.reservation = replace(reservation, devices=Devices(stall_minutes=0.01))
        with pytest.raises(Lost, match=r"One analyzer gave no answer in 0\.01 minutes"):
            pool.ask(0, hang)


def slow_barrier():
    time.sleep(0.3)
    return threading.Barrier(3, timeout=30)


def test_concurrent_calls_meet_in_one_object():
    with reserve([{"CPU": 0.25}], "The test's actor", Devices("cpu", 30)) as reservation:
        pool = Pool("engine", [slow_barrier], reservation, [Slot(0, 0, 1)], concurrent=True)
        assert sorted(pool.fetch([pool.submit(0, "wait") for _ in range(3)])) == [0, 1, 2]


def test_restarts_end_unless_checkpoints_keep_coming(tmp_path):
    run, tries = Run(str(tmp_path), tmp_path), []

    def work():
        tries.append(len(tries))
        if len(tries) <= 5:
            run.write(f"checkpoints/step-{len(tries)}.safetensors", b"")
        raise Lost("It died.")

    with pytest.raises(Lost):
        with_restarts(work, run)
    assert len(tries) == 5 + RESTARTS


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_under_uv_run_the_workers_use_the_drivers_interpreter():
    script = """from actors.cluster import connect
import ray, sys
with connect():
    worker = ray.get(ray.remote(num_cpus=0)(lambda: sys.executable).remote())
    print(worker == sys.executable, "py_executable" in ray.get_runtime_context().runtime_env)"""
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ENABLE_UV_RUN_RUNTIME_ENV"}
    environment["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    command = ["uv", "run", "--no-sync", sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=ROOT, env=environment, text=True, timeout=120).split()[-2:] == [
        "True",
        "False",
    ]
