"""The trackers' real clients: W&B offline, and MLflow on a local store."""

import json
import socket
import sqlite3
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest

from earwitness.errors import UserError
from earwitness.runs import trackers
from earwitness.runs.checkpoints import Checkpoint, save_checkpoint
from earwitness.runs.folder import Run
from earwitness.runs.trackers import Tracking, tracked
from tests.helpers import ROOT
from trainers.settings import GdpoTrainSettings

SETTINGS = GdpoTrainSettings(model="m", train="https://me:hunter2@127.0.0.1/rows.jsonl?token=hunter2", steps=4)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"WANDB_MODE": "offline", "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "HOME": tmp_path}
    variables |= {"PYTHONPATH": ROOT / "tests/guard", "GUARD_LOG": tmp_path / "guard.log"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setitem(trackers.PATIENCE_SECONDS, "KILLED", 120)
    yield Run(str(tmp_path / "run"), tmp_path / "run")
    assert not (tmp_path / "guard.log").exists()


def stop_and_go_on(run, tracker):
    """Step 3 is done twice, with another result the second time, and the run is extended."""

    def store(losses, saved):
        run.start_log("metrics.jsonl", [{"step": n, "dev/R1@0.7": x} for n, x in enumerate(losses, 1)])
        groups = [{"text": f"reply {x}", "rewards": {"wer": x}, "advantage": 0.5} for x in losses]
        run.start_log("rollouts.jsonl", [{"step": n, "id": "a", "completions": [x]} for n, x in enumerate(groups, 1)])
        save_checkpoint(run, Checkpoint(saved, {"weight/w": np.zeros(1)}))

    settings = replace(SETTINGS, tracking=Tracking((tracker,)))
    with suppress(KeyboardInterrupt), tracked(run, replace(settings, steps=3)):
        store([1.0, 2.0, 99.0], saved=2)
        raise KeyboardInterrupt
    with tracked(run, settings):
        store([1.0, 2.0, 3.0, 4.0], saved=4)


def test_mlflow_gets_each_step_once_in_one_record(run, tmp_path):
    stop_and_go_on(run, "mlflow")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as store:
        assert store.execute("select name, status from runs").fetchall() == [("run", "FINISHED")]
        points = store.execute("select key, step, value from metrics order by step").fetchall()
        params, tags = (dict(store.execute(f"select key, value from {table}")) for table in ("params", "tags"))
    assert points == [("dev/R1_0.7", step, step) for step in range(1, 5)]
    assert (params["steps"], tags["now.steps"], params["lora.rank"]) == ("3", "4", "16")
    assert params["train"] == "https://***@127.0.0.1/rows.jsonl?***"
    tables = [json.loads(file.read_text()) for file in sorted(tmp_path.rglob("completions/*.json"))]
    texts = [row[table["columns"].index("completion")] for table in tables for row in table["data"]]
    assert texts == [f"reply {step}.0" for step in range(1, 5)]


def test_wandb_gets_the_final_steps_under_one_id(run, tmp_path):
    stop_and_go_on(run, "wandb")
    first, second = sorted(tmp_path.glob("run/trackers/wandb/offline-run-*/*.wandb"))
    assert first.name == second.name == f"run-{json.loads(run.read('trackers/wandb.json'))['id']}.wandb"
    assert b"dev/R1@0.7" in first.read_bytes()
    assert b"lora.rank" in second.read_bytes()
    assert b"hunter2" not in first.read_bytes() + second.read_bytes()
    for log, steps in ((first, 2), (second, 4)):
        (table,) = (json.loads(file.read_text()) for file in log.parent.rglob("completions*.table.json"))
        assert [row[table["columns"].index("reward/wer")] for row in table["data"]] == list(range(1, steps + 1))


def test_a_tracker_that_fails_or_hangs_does_not_stop_the_job(run, monkeypatch, caplog, capfd):
    settings = replace(SETTINGS, tracking=Tracking(("mlflow",)))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    with tracked(run, settings):
        pass
    assert "mlflow failed" in capfd.readouterr().err
    monkeypatch.setitem(trackers.PATIENCE_SECONDS, "FINISHED", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        silent.settimeout(60)
        with tracked(run, settings):
            connection, started = silent.accept()[0], time.monotonic()
        connection.close()
    assert time.monotonic() - started < 10
    assert caplog.text.count("The record in mlflow may lack steps") == 2


def test_a_missing_client_is_named_at_the_start(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match="uv sync --extra wandb"):
        Tracking(("wandb",))
