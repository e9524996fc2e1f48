"""Extending a run, stopping one, and using its checkpoints, all in this process."""

import json
import logging
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import yaml

from earwitness.data import storage
from earwitness.errors import UserError
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.engine import AdapterVersion, Sampling
from earwitness.moments.annotations import read_annotations
from earwitness.moments.features import FeatureFolder
from earwitness.moments.retriever import read_weights
from earwitness.optimizer import Optimizer
from earwitness.runs.folder import Run
from earwitness.runs.provenance import current_config
from tests.helpers import MODEL, ROOT, TINY, read_jsonl, write_jsonl, write_tiny_questions
from tests.moments import small_backbone, write_retrieval_data
from trainers import stopping
from trainers.adqa_settings import GdpoSettings
from trainers.conclusion import EXTENSION, OUTPUTS
from trainers.moments import pipeline
from trainers.moments.inputs import make_task
from trainers.moments.loop import train_retriever
from trainers.moments.settings import UvcomTraining
from trainers.notebook import train
from trainers.settings import GdpoTrainSettings, Reporting

OLD = ROOT / "tests/data/format_1_runs"


def varied(completion_ids, **_):
    return [sum(ids) % 7 for ids in completion_ids]


def run(settings, **changes):
    return train(replace(settings, **changes), {"own": varied})


def stop_before(monkeypatch, step, error):
    rate = Optimizer.rate

    def stopping_rate(self, number, steps):
        if number == step:
            raise error
        return rate(self, number, steps)

    monkeypatch.setattr(Optimizer, "rate", stopping_rate)


def tensors(out, step):
    return safetensors.numpy.load_file(Path(out, f"checkpoints/step-{step:08}.safetensors"))


@pytest.fixture
def settings(tmp_path):
    rows = [{"messages": [{"role": "user", "content": f"Name {n} pets."}], "solution": "a dog"} for n in range(5)]
    return GdpoTrainSettings(
        model=MODEL,
        train=write_jsonl(tmp_path / "rows.jsonl", rows),
        out=str(tmp_path / "run"),
        steps=2,
        questions_per_step=2,
        sampling=Sampling(3, 2),
        lora=LoraSettings(2, 5.0),
        optimizer=Optimizer(1e-2),
        rewards={"own": 1},
        reporting=Reporting(checkpoint_every=2),
    )


def test_an_extended_run_keeps_adam_its_place_and_its_older_versions(settings, tmp_path, monkeypatch, caplog):
    # The first two steps have the peak rate in a run of any length, so a run of 2 extended to 5 is a run of 5.
    settings, out = replace(settings, overlap=True, dev=settings.train), tmp_path / "run"
    whole, short = run(settings, steps=5, out=str(tmp_path / "whole")), run(settings)
    config = (out / "config.yaml").read_bytes()
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO):
        stop_before(patch, 4, KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            run(settings, steps=5)
    assert "from 2 to 5 steps, with 2 done" in caplog.text
    assert "learning rate" in caplog.text
    assert not (out / "summary.json").exists()
    with pytest.raises(UserError, match="is a run of 5 steps, which cannot be shortened to 2"):
        run(settings)
    assert run(settings, steps=5)["rewards"] == whole["rewards"]
    np.testing.assert_equal(tensors(out, 5), tensors(tmp_path / "whole", 5))
    for name in ("rollouts.jsonl", "dev/replies_after.jsonl"):
        assert read_jsonl(out / name) == read_jsonl(tmp_path / "whole" / name)
    assert (out / "config.yaml").read_bytes() == config
    assert [row["extension"] for row in read_jsonl(out / "resumes.jsonl")] == [{"from": 2, "to": 5, "after": 2}]
    assert current_config(str(out))["steps"] == 5
    earlier = json.loads((out / "earlier/steps-2/summary.json").read_text())
    assert earlier == short | {"adapter": str(out / "earlier/steps-2/adapter")}
    assert Adapter.load(earlier["adapter"]).fingerprint != Adapter.load(str(out / "adapter")).fingerprint


def test_a_kill_at_any_point_of_the_switch_leaves_no_old_result_for_the_longer_run(settings, tmp_path, monkeypatch):
    old = ["adapter/adapter_config.json", "dev/after.jsonl", "dev/silence.jsonl.unfinished", "report.html"]
    removals = len(old) + 1

    def opened(out, steps):
        return Run.open("job", replace(settings, out=out, steps=steps), {}, OUTPUTS, extension=EXTENSION)

    for survived in range(2 * removals + 1):
        out, left = str(tmp_path / str(survived)), iter(range(survived))
        with opened(out, 2) as folder:
            for name in (*old, "checkpoints/step-00000002.safetensors"):
                folder.write(name, b"old")
            folder.finish({"steps": 2})
        with monkeypatch.context() as patch:
            for name in ("write_bytes", "remove"):
                real = getattr(storage, name)
                patch.setattr(storage, name, lambda *given, real=real, left=left: (next(left), real(*given)))
            with pytest.raises((RuntimeError, StopIteration)), opened(out, 3):
                pass
        with opened(out, 3) as folder:
            assert not any(map(folder.has, [*old, "summary.json"]))
            assert all(folder.has(f"earlier/steps-2/{name}") for name in [*old, "summary.json"])


def test_a_mined_reservoir_stays_as_it_was(tmp_path):
    usual = {"questions_per_step": 1, "sampling": Sampling(2, 2), "answer_by": "scores", "out": str(tmp_path / "run")}
    settings = GdpoSettings(model=MODEL, train=write_tiny_questions(tmp_path), steps=2, **usual)
    train(settings)
    reservoir = read_jsonl(tmp_path / "run/reservoir.jsonl")
    assert train(replace(settings, steps=3))["steps"] == 3
    assert read_jsonl(tmp_path / "run/reservoir.jsonl") == reservoir
    assert len(reservoir) == 2


def test_a_run_of_format_1_is_extended(tmp_path, monkeypatch):
    shutil.copytree(OLD, tmp_path, dirs_exist_ok=True)
    shutil.copytree(MODEL, tmp_path / "model", dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir(exist_ok=True)
    questions = write_tiny_questions(tmp_path / "data")
    usual = {"model": str(tmp_path / "model"), "train": questions, "dev": questions, "out": "gdpo", "mine": False}
    usual |= {"answer_by": "scores", "questions_per_step": 2, "sampling": Sampling(2, 2)}
    settings = GdpoSettings(**usual, steps=3, lora=LoraSettings(1, targets=("q_proj",)))
    assert train(settings)["steps"] == 3
    assert read_jsonl("gdpo/metrics.jsonl")[:3] == read_jsonl(OLD / "gdpo/metrics.jsonl")
    with pytest.raises(UserError, match="cannot be shortened"):
        train(replace(settings, steps=2))


def test_any_checkpoint_is_an_adapter_and_how_many_are_kept_may_change(settings, tmp_path):
    summary = run(settings, steps=3, reporting=Reporting(checkpoint_every=1, keep_checkpoints=None))
    _, _, last = sorted(tmp_path.glob("run/checkpoints/*"))
    alone = Adapter.load(str(shutil.copy(last, tmp_path)))
    assert (alone.alpha, alone.fingerprint) == (5, Adapter.load(summary["adapter"]).fingerprint)
    run(settings, steps=4, reporting=Reporting(keep_checkpoints=1))
    assert [file.name for file in tmp_path.glob("run/checkpoints/*")] == ["step-00000004.safetensors"]


def test_a_checkpoint_of_format_1_gets_its_alpha_from_its_run_and_never_by_a_guess(tmp_path):
    out = shutil.copytree(OLD / "gdpo", tmp_path / "gdpo")
    checkpoint, config = str(out / "checkpoints/step-00000002.safetensors"), current_config(str(out))
    start = Adapter.load(str(out / "adapter"))
    assert Adapter.load(checkpoint).fingerprint == start.fingerprint
    start = replace(start, alpha=7.0)
    start.save(str(tmp_path / "start"), "model")
    config["adapter"], config["provenance"]["inputs"]["adapter"] = str(tmp_path / "start"), start.fingerprint
    (out / "config.yaml").write_text(yaml.safe_dump(config))
    assert Adapter.load(checkpoint).alpha == 7
    shutil.copytree(TINY / "adapter", tmp_path / "start", dirs_exist_ok=True)
    with pytest.raises(UserError, match="adapter that its run started from"):
        Adapter.load(checkpoint)
    with pytest.raises(UserError, match="does not state its LoRA alpha"):
        Adapter.load(str(shutil.copy(checkpoint, tmp_path)))
    with pytest.raises(UserError, match="holds no LoRA weights"):
        Adapter.load(str(ROOT / "tests/data/format_1_moments/run/checkpoints/step-00000001.safetensors"))


@pytest.mark.parametrize(
    ("done", "error", "why"), [(1, KeyboardInterrupt(), "interrupted"), (2, OSError("hot"), "hot")]
)
def test_a_stopped_run_leaves_its_latest_adapter_and_a_report(settings, tmp_path, monkeypatch, done, error, why):
    expected = run(settings, steps=done, out=str(tmp_path / "short"))["adapter"]
    stop_before(monkeypatch, done + 1, error)
    with pytest.raises(type(error)):
        run(settings, steps=5, dev=settings.train)
    assert Adapter.load(str(tmp_path / "run/adapter")).fingerprint == Adapter.load(expected).fingerprint
    report = (tmp_path / "run/report.html").read_text()
    assert f"stopped after step {done}" in report
    assert why in report
    assert not (tmp_path / "run/summary.json").exists()


def test_a_stopped_run_does_not_wait_for_a_dead_learner(tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "FETCH_SECONDS", 0.01)
    never = threading.Event()
    versions = SimpleNamespace(step=3, latest=AdapterVersion("lost", never.wait))
    with pytest.raises(KeyboardInterrupt), stopping.rescuing_adapter(Run(str(tmp_path), tmp_path), None, versions):
        raise KeyboardInterrupt
    never.set()
    assert not list(tmp_path.iterdir())


def test_retrieval_goes_on_for_more_epochs_and_leaves_its_latest_model(tmp_path):
    annotations, features = write_retrieval_data(tmp_path)
    queries, folder = read_annotations(annotations), FeatureFolder.open(features)
    usual = UvcomTraining(uvcom=small_backbone("uvcom", None), batch=3, milestones=(1,), keep_checkpoints=1)

    def trained(name, epochs):
        settings = replace(usual, out=str(tmp_path / name), epochs=epochs)
        task = make_task(settings, folder, queries, [])
        with Run.open("uvcom_train", settings, {}, pipeline.OUTPUTS, None, pipeline.extension(settings)) as own:
            assert not own.summary
            train_retriever(task, "cpu")
            own.finish({})
        return own, task

    trained("whole", 2)
    trained("run", 1)
    own, task = trained("run", 2)
    np.testing.assert_equal(tensors(tmp_path / "run", 2), tensors(tmp_path / "whole", 2))
    assert len(list(tmp_path.glob("run/checkpoints/*"))) == 1
    assert own.has("earlier/epochs-1/model/config.json")
    shutil.rmtree(tmp_path / "run/model")
    pipeline.leave_latest(own, task, "it was interrupted")
    left, expected = (read_weights(str(tmp_path / name / "model")) for name in ("run", "whole"))
    assert all(left[name].equal(weight) for name, weight in expected.items())
    assert b"stopped after epoch 2" in own.read("report.html")
