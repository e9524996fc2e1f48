"""The retrieval loop on real Ray Train workers."""

import os
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
import torch

from actors.compute import Devices
from actors.train_workers import run_on_workers
from earwitness.moments.annotations import read_annotations
from earwitness.moments.features import FeatureFolder
from earwitness.optimizer import Optimizer
from earwitness.runs.folder import Run
from tests.moments import small_backbone, write_retrieval_data
from trainers.moments import loop
from trainers.moments.inputs import make_task
from trainers.moments.learner import RetrievalLearner
from trainers.moments.settings import SfabdTraining, UvcomTraining


@pytest.fixture
def tasks(tmp_path, text_model):
    annotations, features = write_retrieval_data(tmp_path)
    queries, folder = read_annotations(annotations), FeatureFolder.open(features)
    common = {"epochs": 3, "batch": 3, "optimizer": Optimizer(1e-3, clip_norm=0)}
    settings = [
        UvcomTraining(out=str(tmp_path / "uvcom"), uvcom=small_backbone("uvcom", None), **common),
        SfabdTraining(out=str(tmp_path / "sfabd"), sfabd=small_backbone("sfabd", text_model), **common),
    ]
    return [make_task(each, folder, queries, queries) for each in settings]


def flat_gradient(retriever):
    return torch.cat([parameter.grad.flatten() for parameter in retriever.parameters()])


def one_step_then_whole_runs(tasks, scratch, device):
    """Each task's second run loses rank 0 once, after the first epoch's checkpoint and the second's records."""
    save = loop.save_checkpoint

    def die_once(run, checkpoint, keep):
        marker = scratch / f"died-{os.path.basename(run.location)}"
        if checkpoint.step == 2 and run.location.endswith("killed") and not marker.exists():
            marker.touch()
            os._exit(1)
        save(run, checkpoint, keep)

    loop.save_checkpoint = die_once
    for number, task in enumerate(tasks):
        learner = RetrievalLearner(task.new_retriever(), task.settings.optimizer, device)
        predictions = learner.predict(task.features, task.dev)
        torch.manual_seed(learner.rank)
        learner.step(loop.Shards(task, learner.rank, 2)[1], epoch=2, rate_share=1)
        (scratch / f"{number}-{learner.rank}").write_bytes(
            pickle.dumps((flat_gradient(learner.retriever), predictions))
        )
        loop.train_retriever(task, device)
        loop.train_retriever(replace(task, settings=replace(task.settings, out=task.settings.out + "-killed")), device)


def test_two_workers_average_their_shards_count_each_query_once_and_survive_a_kill(cluster, tasks, tmp_path):
    run_on_workers(
        partial(one_step_then_whole_runs, tasks, tmp_path), 2, Devices("cpu", 30), Run(str(tmp_path), tmp_path)
    )
    for number, task in enumerate(tasks):
        gradients = []
        for rank in range(2):
            retriever = task.new_retriever().train()
            torch.manual_seed(rank)
            sum(retriever(loop.Shards(task, rank, 2)[1], 2).values()).backward()
            gradients.append(flat_gradient(retriever))
        alone = RetrievalLearner(task.new_retriever(), task.settings.optimizer, "cpu").predict(task.features, task.dev)
        for rank in range(2):
            gradient, predictions = pickle.loads((tmp_path / f"{number}-{rank}").read_bytes())
            torch.testing.assert_close(gradient, sum(gradients) / 2, atol=1e-4, rtol=1e-3)
            assert predictions.keys() == alone.keys()
            for key, found in predictions.items():
                np.testing.assert_allclose(found.saliency, alone[key].saliency, atol=1e-3)

        whole, killed = (Run(task.settings.out + suffix, tmp_path) for suffix in ("", "-killed"))
        assert (tmp_path / f"died-{os.path.basename(killed.location)}").exists()
        for name in ("latest_model/model.safetensors", "checkpoints/step-00000003.safetensors"):
            np.testing.assert_equal(*(safetensors.numpy.load(run.read(name)) for run in (whole, killed)))
        assert [row["step"] for row in killed.read_records("metrics.jsonl")] == [1, 2, 3]


def test_a_caption_is_drawn_anew_each_time(tasks):
    assert {text for step in range(1, 13) for text in loop.Shards(tasks[0], 0, 1)[step].texts} >= {"noise", "sound 0"}
