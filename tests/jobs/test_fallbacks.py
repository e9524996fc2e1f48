"""Faults planted in the accelerated paths of real jobs. Each must be caught at the start."""

import json

import numpy as np
import pytest

from actors import learners, workers
from earwitness.errors import UserError
from earwitness.models.adapters import Adapter
from jobs import adqa_answer, adqa_gdpo, adqa_sft
from tests import planted
from tests.helpers import MODEL, ON_CPU, VLLM_PYTHON, assert_close, needs_vllm, read_jsonl

pytestmark = pytest.mark.usefixtures("cluster")


def train(questions, out, *more):
    flags = f"""--model {MODEL} --train {questions} --out {out} --steps 3 --questions_per_step 3 --mine false
        --sampling.completions 4 --sampling.max_tokens 4 --optimizer.learning_rate 1e-3
        --rewards {{"tests.helpers:noise":1}}"""
    adqa_gdpo.main([*flags.split(), *ON_CPU, *more])
    norms = [row["train/grad_norm"] for row in read_jsonl(out / "metrics.jsonl")]
    return json.loads((out / "summary.json").read_text()), norms, Adapter.load(str(out / "adapter")).weights


@pytest.fixture(scope="module")
def plain(cluster, questions_file, tmp_path_factory):
    return train(questions_file, tmp_path_factory.mktemp("plain"))


def test_the_compiled_job_with_its_own_engine_learns_as_the_plain_one(plain, questions_file, tmp_path):
    more = "--compute.compile true --compute.share_weights false --compute.micro_batch_tokens 2048"
    summary, norms, _ = train(questions_file, tmp_path, *more.split())
    assert (summary["compiled"], plain[0]["compiled"]) == (True, False)
    assert_close(norms, plain[1], 1e-3)


def test_a_wrong_compiled_layer_is_dropped_and_the_run_ends_as_a_plain_one(
    plain, questions_file, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(learners, "_build", planted.learner_whose_completions_see_each_other)
    summary, _, weights = train(questions_file, tmp_path, "--compute.compile", "true")
    assert "The compiled layer gave a gradient that differs from the plain one" in caplog.text
    assert not summary["compiled"]
    np.testing.assert_equal(weights, plain[2])


def test_a_run_stops_if_even_the_plainest_engine_is_wrong(questions_file, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "build_engine", planted.engine_that_ignores_adapters)
    with pytest.raises(UserError, match="Engine and learner disagree"):
        train(questions_file, tmp_path, "--compute.share_weights", "false")


@needs_vllm
def test_answering_checks_vllm_and_goes_on_by_plainer_ways(questions_file, tmp_path, monkeypatch, caplog):
    def answer(name, *more):
        flags = f"--model {MODEL} --questions {questions_file} --out {tmp_path / name} --max-tokens 4"
        adqa_answer.main([*flags.split(), *ON_CPU, *more])
        return read_jsonl(tmp_path / name / "scores.jsonl")

    monkeypatch.setattr(workers, "build_engine", planted.vllm_that_loses_deepstack)
    scores = answer(
        "faulty", *f"--compute.engine vllm --compute.engine_python {VLLM_PYTHON} --compute.compile true".split()
    )
    said = [record.getMessage() for record in caplog.records if "Going on" in record.getMessage()]
    assert "no CUDA graphs" in said[0]
    assert "The engine and the plain model disagree" in said[1]
    assert scores == answer("plain")


def test_what_cannot_fit_is_refused_before_any_actor_starts(questions_file, tmp_path, monkeypatch):
    monkeypatch.setattr(learners, "_build", None)
    with pytest.raises(UserError, match=r"the need is 1\.\d GB .* the supply is 0\.9 GB"):
        train(questions_file, tmp_path, "--compute.memory_gb", "1")


def test_sft_with_no_dev_set_starts_no_engine(questions_file, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "build_engine", None)
    flags = f"--model {MODEL} --train {questions_file} --out {tmp_path} --steps 1 --compute.share_weights false"
    adqa_sft.main([*flags.split(), *ON_CPU])
    assert json.loads((tmp_path / "summary.json").read_text())["first_gap"] is None
