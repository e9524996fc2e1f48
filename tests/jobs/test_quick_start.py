"""The README's command, with no flag and no cluster."""

import contextlib
import json
import os
import subprocess
import sys
import time

import psutil

from actors.cluster import LOOPBACK
from tests.helpers import ROOT, read_jsonl


def test_the_quick_start_learns_to_listen_on_loopback_and_leaves_nothing_behind(tmp_path):
    home, guard_log, output = tmp_path / "home", tmp_path / "guard.log", tmp_path / "output"
    home.mkdir()
    environment = {name: value for name, value in os.environ.items() if name not in LOOPBACK and "RAY_" not in name}
    environment |= {"HOME": str(home), "PYTHONPATH": str(ROOT / "tests/guard"), "GUARD_LOG": str(guard_log)}
    children, listening = set(), set()
    with output.open("w") as file:
        command = [sys.executable, ROOT / "jobs/adqa_gdpo.py"]
        job = psutil.Popen(command, cwd=tmp_path, env=environment, stdout=file, stderr=subprocess.STDOUT)
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in job.children(recursive=True):
                    children.add(process)
                    listening |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
            time.sleep(2)
    assert job.returncode == 0, output.read_text()

    run = tmp_path / "runs/adqa_gdpo"
    verdict = json.loads((run / "summary.json").read_text())["verdict"]
    assert verdict["after"] > 90
    assert abs(verdict["silence"] - verdict["chance"]) < 7
    assert "The answers depend on the audio." in output.read_text()
    rewards = [row["reward/accuracy"] for row in read_jsonl(run / "metrics.jsonl")[1:]]
    assert sum(rewards[-5:]) > sum(rewards[:5])

    assert listening
    assert all("127.0.0.1" in address or address == "::1" for address in listening), listening
    assert not guard_log.exists(), guard_log.read_text()
    assert not [path for path in home.iterdir() if "ray" in path.name]
    _, alive = psutil.wait_procs(children, timeout=20)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
