"""Each sweep, on a cluster that has room for just one trial."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
import ray
import torch
import yaml

from actors.placement import reserve
from earwitness.errors import UserError
from earwitness.moments.annotations import read_annotations
from earwitness.moments.predictions import Prediction, raw_lines
from earwitness.moments.refinement import refine
from earwitness.moments.retriever import read_weights
from earwitness.moments.scoring import retrieval_metrics
from jobs import adqa_ensemble, adqa_score, moments_find, sfabd_train, sweep
from jobs.cli import parse
from tests.helpers import ON_CPU, PATIENT, read_jsonl, write_jsonl
from tests.moments import write_retrieval_data
from tests.processes import wait_for

pytestmark = pytest.mark.usefixtures("cluster")


@contextmanager
def only_free(cpus):
    with reserve([{"CPU": 2 - cpus}], "The rest of the cluster", PATIENT):
        yield


def living_actors():
    """Ray keeps one coordinator for the life of a cluster."""
    actors = ray._private.state.actors(actor_state_name="ALIVE")
    return {key for key, actor in actors.items() if "AutoscalingCoordinator" not in actor["ActorClassName"]}


def run_sweep(name, flags, out):
    sweep.main([name, *flags, "--out", str(out), *ON_CPU])
    assert (out / "plot.svg").read_text().count("<svg") == 1
    return json.loads((out / "summary.json").read_text())


def test_the_ensemble_sweep_finds_a_weight_that_reproduces_its_score_and_resumes(tmp_path, capsys):
    rng, ids = np.random.default_rng(0), list(map(str, range(200)))
    asked = [{"id": n, "audio": f"{n}.wav", "question": "?", "choices": ["x", "y"], "answer": "x"} for n in ids]
    questions, scores = write_jsonl(tmp_path / "dev.jsonl", asked), []
    for model, skill in (("weak", 0.3), ("strong", 1.5)):
        rows = [{"id": n, "model": model, "choices": ["x", "y"], "logprobs": [rng.normal(skill), 0]} for n in ids]
        scores.append(write_jsonl(tmp_path / f"{model}.jsonl", rows))
    flags = ["--scores", *scores, "--questions", questions, "--space", "{weight: {low: 0, high: 2, step: 0.2}}"]
    out = tmp_path / "sweep"
    with only_free(0.25):
        summary = run_sweep("ensemble", flags, out)
    assert summary["as_given"] + 5 < summary["cross_validated"] <= summary["score"]
    adqa_ensemble.main(["--config", str(out / "best.yaml"), "--scores", *scores, "--out", str(tmp_path / "fused")])
    capsys.readouterr()
    adqa_score.main(["--questions", questions, "--answers", str(tmp_path / "fused/answers.csv")])
    assert json.loads(capsys.readouterr().out)["accuracy"] == summary["score"]

    trials = read_jsonl(out / "trials.jsonl")
    trials[0]["results"][0]["kept"] = True
    write_jsonl(out / "trials.jsonl", [*trials[:4], trials[4] | {"state": "running", "results": []}])
    (out / "summary.json").unlink()
    assert run_sweep("ensemble", flags, out) == summary
    assert read_jsonl(out / "trials.jsonl") == trials


def test_a_grid_starts_one_actor_however_much_room_there_is(tmp_path):
    annotations, _ = write_retrieval_data(tmp_path)
    queries = read_annotations(annotations)
    raw = {str(q.id): Prediction(np.array([[0, 6, 1.0]]), np.zeros(20), 1, 20) for q in queries}
    (tmp_path / "unrefined.jsonl").write_bytes(raw_lines(queries, raw))
    before = ray._private.state.actors()
    summary = run_sweep("refinement", ["--predictions", str(tmp_path), "--annotations", annotations], tmp_path / "out")
    assert summary["trials"] == {"complete": 121}
    assert len(ray._private.state.actors().keys() - before.keys()) == 1


def test_the_refinement_sweep_writes_a_config_that_reproduces_its_score(tmp_path):
    annotations, _ = write_retrieval_data(tmp_path)
    queries, rows = read_annotations(annotations), np.arange(20)
    raw = {
        str(q.id): Prediction(np.array([[q.id, q.id + 6, 1.0]]), 0.2 * ((q.id <= rows) & (rows < q.id + 4)), 1, 20)
        for q in queries
    }
    (tmp_path / "unrefined.jsonl").write_bytes(raw_lines(queries, raw))
    space = "{refinement.alpha: [0, 0.1], refinement.beta: [0, 0.1]}"
    with only_free(0.25):
        summary = run_sweep(
            "refinement",
            f"--predictions={tmp_path}|--annotations={annotations}|--space={space}".split("|"),
            tmp_path / "sweep",
        )
    assert (summary["as_given"], summary["score"], summary["cross_validated"]) == (40, 100, 100)
    best = parse(
        moments_find.FindSettings, ["--model=m", "--audio=a", "--query=q", f"--config={summary['config']}"], None
    )
    assert retrieval_metrics(queries, refine(raw, best.refinement))["mAP"] == summary["score"]


@pytest.fixture
def sfa_flags(tmp_path, text_model):
    """Each moment is a whole recording, which a map of 2 clips cannot miss and one of 60 hardly finds."""
    annotations, features = write_retrieval_data(tmp_path)
    write_jsonl(annotations, [row | {"relevant_windows": [[0, 20]]} for row in read_jsonl(annotations)])
    return f"""--config sfabd_small --train {annotations} --dev {annotations} --features {features} --epochs 8
        --evidence.width 0 --sfabd.text_model {text_model}""".split()


def test_a_stopped_trial_frees_its_workers_for_the_next_and_the_best_one_is_reproduced(sfa_flags, tmp_path):
    """An interrupted sweep's ledger sets the order: an earlier trial, a poor one and a good one."""
    out = tmp_path / "sweep"
    flags = [*sfa_flags, "--trials=3", "--stop_from_epoch=4", "--space", "{sfabd.clips: [2, 60]}"]
    with pytest.raises(UserError, match=r"A trial's driver and workers need 2\.25 CPUs"):
        sweep.main(
            [
                "sfa",
                *flags,
                f"--out={out}",
                "--workers=8",
                "--batch=8",
                "--compute.device=cpu",
                "--compute.wait_seconds=1",
            ]
        )
    with pytest.raises(UserError, match=r"need 0\.5 CPUs"), only_free(0.25):
        sweep.main(["sfa", *flags, f"--out={out}", "--compute.device=cpu", "--compute.wait_seconds=1"])
    earlier = {"state": "stopped", "results": [{"epoch": 4, "score": 30}]}
    points = [{"sfabd.clips": clips} for clips in (2, 60, 2)]
    write_jsonl(
        out / "trials.jsonl",
        [{"number": n, "point": point} | (earlier if n == 0 else {}) for n, point in enumerate(points)],
    )
    before = living_actors()
    with only_free(0.5):
        summary = run_sweep("sfa", flags, out)
    assert [trial["state"] for trial in read_jsonl(out / "trials.jsonl")] == ["stopped", "stopped", "complete"]
    wait_for(lambda: ray.available_resources().get("CPU") == 2, seconds=30)
    assert not [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]
    wait_for(lambda: living_actors() <= before, seconds=30)

    assert "space" not in yaml.safe_load((out / "best.yaml").read_text())
    sfabd_train.main(["--config", summary["config"], "--out", str(tmp_path / "again")])
    assert json.loads((tmp_path / "again/summary.json").read_text())["best"]["mAP"] == summary["score"]
    weights = (read_weights(str(folder / "latest_model")) for folder in (out / "trials/2", tmp_path / "again"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_ensemble_sweep_weighs_two_runs_of_one_model(tmp_path):
    asked = [{"id": n, "audio": f"{n}.wav", "question": "?", "choices": ["x", "y"], "answer": "x"} for n in range(5)]
    scores = [
        write_jsonl(tmp_path / f"{name}.jsonl", [row | {"model": "m", "logprobs": logprobs} for row in asked])
        for name, logprobs in (("wrong", [-3, 0]), ("right", [0, -2]))
    ]
    flags = ["--scores", *scores, "--questions", write_jsonl(tmp_path / "dev.jsonl", asked)]
    summary = run_sweep("ensemble", [*flags, "--space", "{weight: [2]}"], tmp_path / "sweep")
    assert (summary["as_given"], summary["score"]) == (0, 100)
    adqa_ensemble.main(["--config", summary["config"], "--scores", *scores, "--out", str(tmp_path / "fused")])
    assert [row["answer"] for row in read_jsonl(tmp_path / "fused/scores.jsonl")] == ["x"] * 5
