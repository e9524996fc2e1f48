import uuid
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.data import storage
from earwitness.errors import UserError
from earwitness.optimizer import Optimizer
from earwitness.runs.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from earwitness.runs.folder import Run
from earwitness.runs.metrics import Metrics
from earwitness.schedule import batch_indices, cosine_rate
from trainers.adqa_settings import GdpoSettings


@pytest.fixture(params=["folder", "uri"])
def settings(request, tmp_path):
    return GdpoSettings(out=str(tmp_path / "run") if request.param == "folder" else f"memory://{uuid.uuid4()}")


def open_run(settings, job="job", data="abc"):
    return Run.open(job, settings, {"train": data}, ["rows.jsonl", "checkpoints", "metrics.jsonl"])


def test_only_resources_and_logging_may_change_on_resuming(settings):
    with open_run(replace(settings, seed=9)):
        pass  # It stored nothing, so it binds nothing.
    with open_run(settings) as run:
        run.write("rows.jsonl", b"")
    with open_run(replace(settings, learners=4, train="/moved.jsonl")) as run:
        assert "learners: 1" in run.read("config.yaml").decode()
        changed = {"train": "/moved.jsonl", "learners": 4}
        assert run.read_records("resumes.jsonl") == [{"settings": changed, "packages": {}}]
    changed = replace(settings, optimizer=Optimizer(learning_rate=0.1))
    difference = r"optimizer.learning_rate: was 7e-07, now 0.1\n  train: its content was 'abc', now 'xyz'"
    with pytest.raises(UserError, match=difference), open_run(changed, data="xyz"):
        pass
    with pytest.raises(UserError, match="is a run of job"), open_run(settings, job="other"):
        pass


@pytest.mark.parametrize("name", ["config.yaml", "rows.jsonl"])
def test_a_users_file_is_never_replaced(settings, name):
    storage.write_bytes(f"{settings.out}/{name}", b"mine: 1")
    with pytest.raises(UserError, match=name), open_run(settings):
        pass
    assert storage.read_bytes(f"{settings.out}/{name}") == b"mine: 1"


def test_two_jobs_cannot_share_a_folder(tmp_path):
    settings = GdpoSettings(out=str(tmp_path))
    with open_run(settings), pytest.raises(UserError, match="Another job"), open_run(settings):
        pass


def test_a_stage_goes_on_after_its_last_whole_record(settings):
    with open_run(settings) as run:
        run.write("rows.jsonl.unfinished", b'{"n": 0}\n{"n": 1}\n{"n"')
        assert run.stage("rows.jsonl", lambda done: ([{"n": n}] for n in range(done, 4))) == [
            {"n": n} for n in range(4)
        ]
        assert len(run.stage("rows.jsonl", None)) == 4
        assert not run.has("rows.jsonl.unfinished")


def test_steps_after_the_checkpoint_leave_the_log_and_only_our_old_checkpoints_go(settings):
    with open_run(settings) as run:
        run.write("checkpoints/notes.txt", b"mine")
        metrics = Metrics(run)
        for step in range(1, 6):
            metrics.log(step, {"loss": step})
            save_checkpoint(run, Checkpoint(min(step, 4), {"weight/w": np.full(2, step)}))
        metrics.close()
    with open_run(settings) as run:
        checkpoint = latest_checkpoint(run)
        assert [row["step"] for row in Metrics(run, checkpoint.step).records] == [1, 2, 3, 4]
        assert checkpoint.part("weight")["w"].tolist() == [5, 5]
        kept = ["notes.txt", "step-00000003.safetensors", "step-00000004.safetensors"]
        assert storage.names_in(run.path("checkpoints")) == kept


@given(st.integers(1, 9), st.integers(1, 30), st.integers(0, 5))
def test_each_epoch_visits_every_row_once(size, rows, seed):
    visited = [row for step in range(1, 2 * rows + 1) for row in batch_indices(step, size, rows, seed)]
    assert sorted(visited[:rows]) == sorted(visited[rows : 2 * rows]) == list(range(rows))


@given(st.integers(1, 500), st.floats(0, 1))
def test_the_rate_reaches_its_peak_and_wastes_no_step(steps, warmup):
    rates = [cosine_rate(step, steps, 1.0, warmup) for step in range(1, steps + 1)]
    assert min(rates) > 0
    assert max(rates) == 1
