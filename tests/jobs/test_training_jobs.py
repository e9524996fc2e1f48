"""Whole jobs on the tiny model, on the shared cluster."""

import json

import numpy as np
import pytest
import yaml

from earwitness.errors import UserError
from earwitness.models.adapters import Adapter
from jobs import adqa_answer, adqa_gdpo, adqa_score, adqa_sft
from tests.browser import open_in_browser
from tests.helpers import MODEL, ON_CPU, VLLM_PYTHON, needs_vllm, read_jsonl

pytestmark = pytest.mark.usefixtures("cluster")


def gdpo_flags(questions, out, *more):
    flags = f"""--model {MODEL} --train {questions} --dev {questions} --out {out} --steps 12 --questions_per_step 3
        --sampling.completions 4 --sampling.max_tokens 4 --optimizer.learning_rate 1e-3 --reporting.dev_every 4
        --reporting.checkpoint_every 3 --rewards {{"accuracy":1,"tests.helpers:noise":0.5}}"""
    return [*flags.split(), *ON_CPU, *more]


@pytest.fixture(scope="module")
def finished(cluster, questions_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("gdpo")
    adqa_gdpo.main(gdpo_flags(questions_file, out))
    return out


def test_a_run_keeps_what_debugging_needs(finished):
    before, *steps = read_jsonl(finished / "metrics.jsonl")
    for row in steps:
        assert min(row["train/entropy"], row["rollout/length"], row["train/grad_norm"]) > 0
        assert row["train/gap"] < 1e-4
    measured = {row["step"]: row["dev/accuracy"] for row in [before, *steps] if "dev/accuracy" in row}
    assert list(measured) == [0, 4, 8, 12]
    summary = json.loads((finished / "summary.json").read_text())
    assert summary["best"] == {"step": max(measured, key=measured.get), "accuracy": max(measured.values())}
    assert (summary["verdict"]["before"], summary["verdict"]["after"]) == (measured[0], measured[12])
    assert Adapter.load(str(finished / "best_adapter")).rank == 16
    completions = read_jsonl(finished / "rollouts.jsonl")[0]["completions"]
    assert set(completions[0]["rewards"]) == {"accuracy", "tests.helpers:noise"}
    assert any(completion["advantage"] for completion in completions)
    assert "torch" in yaml.safe_load((finished / "config.yaml").read_text())["provenance"]["packages"]
    assert any((finished / "tensorboard").iterdir())


def test_mining_comes_first_and_the_steps_draw_on_its_reservoir(finished):
    reservoir = {row["id"]: row for row in read_jsonl(finished / "reservoir.jsonl")}
    assert len(reservoir) == len(read_jsonl(finished / "diagnostics.jsonl")) == 6
    assert all(row["choices"] == reservoir[row["id"]]["choices"] for row in read_jsonl(finished / "rollouts.jsonl"))


def test_the_report_loads_in_a_browser(finished):
    page = open_in_browser(finished / "report.html")
    assert "95% interval" in page["text"]
    assert len(page["images"]) > 8
    assert all(page["images"])
    assert all(seconds > 0.3 for seconds in page["sounds"])


def test_a_finished_run_repeats_its_verdict_from_its_own_config_and_refuses_changes(finished, capsys):
    adqa_gdpo.main(["--config", str(finished / "config.yaml"), "--learners", "2"])
    assert "95% interval" in capsys.readouterr().out
    with pytest.raises(UserError, match="seed: was 0, now 1"):
        adqa_gdpo.main(["--config", str(finished / "config.yaml"), "--seed", "1"])


def test_answers_with_the_adapter_score_what_the_verdict_said(finished, questions_file, tmp_path, capsys):
    flags = f"--model {MODEL} --adapter {finished}/adapter --questions {questions_file} --out {tmp_path} --max-tokens 4"
    adqa_answer.main([*flags.split(), *ON_CPU])
    for ours, theirs in zip(
        read_jsonl(tmp_path / "scores.jsonl"), read_jsonl(finished / "dev/after.jsonl"), strict=True
    ):
        np.testing.assert_allclose(ours["logprobs"], theirs["logprobs"], atol=1e-4)
    capsys.readouterr()
    adqa_score.main(["--questions", questions_file, "--answers", str(tmp_path / "answers.csv")])
    verdict = json.loads((finished / "summary.json").read_text())["verdict"]
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(verdict["after"])


def test_sft_teaches_reasoning_and_a_check_of_gdpo_starts_from_it(questions_file, tmp_path, capsys):
    flags = f"""--model {MODEL} --train {questions_file} --out {tmp_path}/sft --learn reasoning --steps 60
        --questions_per_step 4 --optimizer.learning_rate 4e-3"""
    adqa_sft.main([*flags.split(), *ON_CPU])
    more = f"--adapter {tmp_path}/sft/adapter --check --overlap --kl_weight 0.1 --sampling.max_tokens 24"
    adqa_gdpo.main(gdpo_flags(questions_file, tmp_path / "unused", *more.split()))
    printed = capsys.readouterr().out
    for part in ("<think>\\nI hear", "Sampler-learner gap", "Peak memory", "Projected time"):
        assert part in printed
    assert not (tmp_path / "unused").exists()


@needs_vllm
def test_vllm_serves_gdpo_steps_that_overlap_two_learners(questions_file, tmp_path):
    more = f"--compute.engine vllm --compute.engine_python {VLLM_PYTHON} --steps 4 --overlap --learners 2"
    adqa_gdpo.main(gdpo_flags(questions_file, tmp_path, *more.split()))
    _, first, *later = read_jsonl(tmp_path / "metrics.jsonl")
    assert json.loads((tmp_path / "summary.json").read_text())["first_gap"] < 1e-3
    assert len(later) == 3
    assert all(row["train/grad_norm"] > 0 for row in [first, *later])
    assert first["train/gap"] < later[0]["train/gap"]  # From step 2 on, the sampler is one version behind.
