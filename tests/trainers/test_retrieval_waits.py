"""What keeps a retrieval step from waiting for a GPU."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import distributed, nn

from earwitness.errors import UserError
from earwitness.moments.batches import Batch
from earwitness.optimizer import Optimizer
from tests.moments import UVCOM, random_segment, small_backbone, small_retriever
from tests.syncs import count_syncs
from trainers.moments.batch_norm import synchronise_batch_norm
from trainers.moments.learner import STEPS_A_CHECK, RetrievalLearner

BATCH = Batch.of([random_segment(rows, 3, seed) for seed, rows in enumerate([40, 17])])


def syncs_of_a_step(backbone):
    learner = RetrievalLearner(small_retriever(backbone), Optimizer(1e-3), "cpu")
    with count_syncs() as syncs:
        learner.step(BATCH, epoch=2, rate_share=1)
    return syncs


def test_uvcom_reads_only_the_costs_for_matching():
    without_seeds = replace(UVCOM, dropout=0, input_dropout=0)  # A CPU's dropout reads a seed.
    assert syncs_of_a_step(without_seeds) == ["cpu", "numpy"]


@pytest.mark.parametrize("text_from_epoch", [None, 1])
def test_sfabd_reads_only_a_seed_from_the_host_and_a_count_that_a_gpu_does_without(text_from_epoch, text_model):
    settings = replace(small_backbone("sfabd", text_model), text_from_epoch=text_from_epoch, augment=1)
    assert syncs_of_a_step(settings) == ["__int__", "__int__"]


@pytest.mark.parametrize("kind", ["uvcom", "sfabd"])
def test_a_gradient_that_is_not_finite_reaches_no_checkpoint_or_prediction_and_soon_stops_training(kind, text_model):
    learner = RetrievalLearner(small_retriever(small_backbone(kind, text_model)), Optimizer(1e-3), "cpu")
    learner.step(replace(BATCH, rows=BATCH.rows * np.nan), epoch=2, rate_share=1)
    for use in (
        lambda: learner.checkpoint(1),
        lambda: learner.predict(None, []),
        lambda: [learner.step(BATCH, epoch=2, rate_share=1) for _ in range(STEPS_A_CHECK - 1)],
    ):
        with pytest.raises(UserError, match="not finite"):
            use()


def normalise_a_share(rank, folder):
    """Rank 0 has 2 items and rank 1 has 5. Each compares its results with torch's on all 7."""
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    x, upstream = (100 + torch.randn(7, 3, 4, 4)).requires_grad_(), torch.randn(7, 3, 4, 4)
    plain, ours, own = nn.BatchNorm2d(3), nn.BatchNorm2d(3), slice(2, 7) if rank else slice(2)
    for parameter in plain.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(plain.state_dict())
    synchronise_batch_norm(ours)
    outputs = ours(x[own]), plain(x)
    gradients = torch.autograd.grad(outputs[0], [x, *ours.parameters()], upstream[own])
    for gradient in gradients:
        distributed.all_reduce(gradient)
    wanted = torch.autograd.grad(outputs[1], [x, *plain.parameters()], upstream)
    torch.testing.assert_close(
        (outputs[0], gradients, ours.state_dict(), ours.eval()(x)),
        (outputs[1][own], wanted, plain.state_dict(), plain.eval()(x)),
        atol=1e-3,
        rtol=1e-4,
    )
    distributed.destroy_process_group()


def test_batch_norm_over_uneven_ranks_equals_torchs_on_the_whole_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(normalise_a_share, (tmp_path,), nprocs=2)
