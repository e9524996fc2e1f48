"""UVCOM and SFABD on a GPU."""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from earwitness.moments.annotations import read_annotations
from earwitness.moments.batches import Batch
from earwitness.moments.features import FeatureFolder
from earwitness.moments.retriever import Retriever
from earwitness.optimizer import Optimizer
from earwitness.runs.folder import Run
from tests.moments import random_segment, small_backbone, small_retriever, write_retrieval_data
from trainers.moments.inputs import make_task
from trainers.moments.learner import STEPS_A_CHECK, RetrievalLearner
from trainers.moments.loop import LATEST, train_retriever
from trainers.moments.settings import SfabdTraining, UvcomTraining

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("kind", ["uvcom", "sfabd"])]

BATCH = Batch.of([random_segment(rows, 3, seed) for seed, rows in enumerate([40, 17, 31])])


@contextmanager
def warning_of_waits(device):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")


def test_losses_and_predictions_agree_with_the_cpu(kind, device, text_model):
    losses, predictions = [], []
    for place in ("cpu", device):
        retriever = small_retriever(small_backbone(kind, text_model)).to(place).eval()
        terms = retriever(BATCH, epoch=2)
        terms.pop("saliency", None)  # It draws rows with the device's own generator.
        losses.append({name: term.item() for name, term in terms.items()})
        predictions.append(retriever.predict(BATCH, [1.0] * 3))
    assert losses[1] == pytest.approx(losses[0], rel=0.1)  # A GPU trains in bfloat16, and predicts in float32.
    for (windows, saliency), (cpu_windows, cpu_saliency) in zip(*predictions, strict=True):
        np.testing.assert_allclose(saliency, cpu_saliency, atol=0.01)
        assert windows[0, 2] == pytest.approx(cpu_windows[0, 2], abs=0.01)


def test_steps_wait_only_to_match_and_to_check_the_gradients(kind, device, text_model):
    learner = RetrievalLearner(small_retriever(small_backbone(kind, text_model)), Optimizer(1e-3), device)
    learner.step(BATCH, epoch=2, rate_share=1)  # CUDA's libraries start here.
    with warning_of_waits(device) as caught:
        for _ in range(STEPS_A_CHECK):
            learner.step(BATCH, epoch=2, rate_share=1)
    waits = [f"{each.filename}:{each.lineno}" for each in caught if "synchronizing CUDA" in str(each.message)]
    assert len(waits) == (1 + STEPS_A_CHECK * (kind == "uvcom") if device == "cuda" else 0), waits


def test_the_loop_learns_and_its_model_loads_on_a_cpu(kind, device, text_model, tmp_path):
    annotations, features = write_retrieval_data(tmp_path)
    queries, run = read_annotations(annotations), Run(str(tmp_path / "run"), tmp_path / "run")
    settings = {"uvcom": UvcomTraining, "sfabd": SfabdTraining}[kind](
        out=run.location, epochs=10, batch=3, optimizer=Optimizer(3e-3), **{kind: small_backbone(kind, text_model)}
    )
    train_retriever(make_task(settings, FeatureFolder.open(features), queries, queries), device)
    losses = [row["train/span" if kind == "uvcom" else "train/iou"] for row in run.read_records("metrics.jsonl")]
    assert np.mean(losses[-3:]) < 0.9 * losses[0]
    assert all(weight.isfinite().all() for weight in Retriever.load(run.path(LATEST)).parameters())
