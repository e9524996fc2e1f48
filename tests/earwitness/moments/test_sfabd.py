from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from earwitness.cpu import winograd
from earwitness.moments.batches import Batch
from earwitness.moments.scoring import iou
from earwitness.moments.settings import SfabdSettings
from earwitness.moments.sfabd import losses
from earwitness.moments.sfabd.augmentation import draw_paste, gaps, paste_at
from earwitness.moments.sfabd.encoders import MaskedResNet
from earwitness.moments.sfabd.model import combined_score, suppress
from earwitness.moments.sfabd.proposal_map import ProposalMap, aggregation, valid_cells
from tests.helpers import assert_close
from tests.moments import random_segment, small_backbone, small_retriever


def test_aggregation_examples():
    bins = [[np.flatnonzero(row).tolist() for row in item] for item in aggregation(torch.tensor([10, 3]), 4, 10)]
    assert bins == [[[0, 1], [2, 3, 4], [5, 6, 7], [8]], [[0], [1], [2], [2]]]


@pytest.mark.parametrize(
    ("clips", "levels", "cells"), [(16, 0, 136), (32, 1, 428), (64, 2, 1104), (128, 3, 2548), (256, 4, 5528)]
)
def test_the_map_has_its_cells_and_each_holds_its_intervals_maximum(clips, levels, cells):
    grid, x = ProposalMap(clips, [16] + [8] * levels), torch.rand(1, clips, 2)
    assert len(grid.cells) == cells
    wanted = torch.zeros(2, clips, clips)
    for start, end in grid.cells:
        wanted[:, start, end - 1] = x[0, start:end].amax(dim=0)
    assert torch.equal(grid(x)[0], wanted)
    assert torch.equal(grid.gather(wanted[None])[0], wanted[:, grid.valid].T)


def test_the_resnets_masks_grow_and_it_has_169_c_squared_weights():
    small, large = (MaskedResNet(SfabdSettings(width=4), valid_cells(*size)) for size in [(16, [16]), (64, [16, 8, 8])])
    assert [int(layer.valid.sum()) for layer in small.layers[:8]] == [190, 211, 228, 241, 250, 255, 256, 256]
    assert [int(large.layers[n].valid.sum()) for n in (0, 1, -1)] == [2326, 2443, 3718]
    assert sum(layer.convolution.weight.numel() for layer in small.layers) == 169 * 16


def test_score_and_contrastive_examples():
    assert combined_score(torch.tensor([0.2, 0.6])).item() == pytest.approx(0.787809, abs=1e-6)
    rivals = losses.rivals(torch.tensor([0.5, 0.1, 0.9]), torch.tensor([True, True, False]), 0.1)
    assert losses.contrastive(torch.tensor(0.8), rivals, 0.3, 0.1).item() == pytest.approx(0.702263, abs=1e-6)


@pytest.mark.parametrize(("slope", "removed"), [(1, [7]), (0.25, [])])
def test_the_boundary_detection_example(slope, removed):
    targets, bank = torch.tensor([[0.8], [0.7]]), torch.tensor([[0.08] * 6 + [0.9, 0.95, 0.85, 0.82, 0.99]])
    negatives = torch.arange(11)[None] < 10
    found = losses.false_negatives(2 * targets - 1, torch.ones(2, 1, dtype=torch.bool), 2 * bank - 1, negatives, slope)
    assert found.nonzero()[:, 1].tolist() == removed


def test_the_fusion_example():
    assert gaps([(0.1, 0.3)]) == [(0, 0.1), (0.3, 1)]
    assert gaps([(0, 0.8), (0.1, 0.2), (0.9, 1)]) == [(0.8, 0.9)]
    paste, rows = paste_at((0.1, 0.3), 0.5, 1, 100), normalize(torch.randn(100, 4))
    assert (paste.source, paste.start, paste.window) == (range(10, 30), 50, pytest.approx((0.5, 0.7)))
    torch.testing.assert_close(
        paste.applied(rows), torch.cat([rows[:50], normalize(0.9 * rows[10:30] + 0.1 * rows[50:70]), rows[70:]])
    )
    assert paste_at((0.101, 0.105), 0.5, 1, 100) is None


@given(
    st.lists(st.tuples(st.floats(0, 0.9), st.floats(0.01, 0.5)), min_size=1, max_size=4),
    st.integers(1, 80),
    st.integers(0, 9),
)
def test_a_pasted_target_lies_in_a_gap_and_inside_the_rows(spans, rows, seed):
    targets = [(start, min(1, start + length)) for start, length in spans]
    if paste := draw_paste(targets, rows, 0.5, np.random.default_rng(seed)):
        assert iou(np.array(paste.window), np.array(targets)).max() < 1e-9
        assert 0 <= paste.start < paste.start + len(paste.source) <= rows
        assert paste.window[1] <= 1


def test_nms_drops_at_exactly_one_half():
    cells, scores = torch.tensor([[0, 2], [0, 4], [0, 5], [6, 7]]), torch.tensor([[0.9, 0.8, 0.7, 0.6]])
    kept, values = suppress(scores, cells, 4)
    assert kept[values >= 0].tolist() == [[0, 2], [0, 5], [6, 7]]


def plain_losses(model, batch, proposals, queries, copy_of, targets, query_of):
    """The losses one query and one target at a time."""

    def term(positive, others, margin, temperature):
        return -(torch.cat([positive[None] - margin, others]) / temperature).log_softmax(dim=0)[0]

    cells, bank, settings = model.map.cells.double().numpy(), proposals[-1, : len(batch.rows)], model.settings
    bce, inter, intra, removed = [], [], [], 0
    for query, (copy, owner) in enumerate(zip(copy_of, batch.owner, strict=True)):
        overlaps = torch.tensor(iou(targets[query_of == query, None].double().numpy() * settings.clips, cells)).float()
        moments, text = proposals[-1, copy, overlaps.argmax(dim=1)], queries[-1, query]
        negative = torch.ones(bank.shape[:2], dtype=torch.bool)
        negative[owner] = overlaps.amax(dim=0) <= 0.5
        negative[owner, overlaps.argmax(dim=1)] = False
        fits, similarity = (1 + moments @ text) / 2, ((1 + bank @ text) / 2).detach()
        rate = (settings.sbd_slope * (fits.mean() - similarity[negative].mean())).clamp(0, 1)
        candidates = sorted(
            (negative & (similarity > fits.max())).nonzero().tolist(), key=lambda at: -similarity[tuple(at)]
        )
        doubtful = torch.zeros_like(negative)
        for at in candidates[: int(rate * len(candidates))]:
            doubtful[tuple(at)] = True
        others, removed = bank[negative & ~doubtful], removed + doubtful.sum()
        logits, labels = 10 * proposals[0, copy] @ queries[0, query], ((overlaps.amax(dim=0) - 0.5) / 0.5).clamp(0, 1)
        bce += binary_cross_entropy_with_logits(logits, labels, reduction="none")[~doubtful[owner]]
        other_texts = queries[-1, torch.arange(len(copy_of)) != query]
        inter += [term(a @ text, other_texts @ a, 0.3, 0.1) + term(a @ text, others @ text, 0.3, 0.1) for a in moments]
        intra += [term(a @ b, others @ a, settings.intra_margin, 0.05) for a in moments for b in moments]
    assert removed > 0
    return [
        torch.stack(bce).mean(),
        settings.inter_weight * torch.stack(inter).mean(),
        settings.intra_weight * torch.stack(intra).mean(),
    ]


def test_losses_and_their_gradients_equal_plain_loops(text_model):
    model = small_retriever(replace(small_backbone("sfabd", text_model), sbd_slope=4, augment=1)).backbone
    batch = Batch.of([random_segment(40, 3, seed=0), random_segment(31, 2, seed=1)])
    rows, _, *targets = model._augmented(batch)
    assert len(rows) > 2
    raw = [torch.randn(2, *shape, 3, requires_grad=True) for shape in [(len(rows), len(model.map.cells)), (5,)]]
    proposals, queries = (normalize(x, dim=-1) for x in raw)
    ours = list(model._losses(proposals, queries, batch, *targets, epoch=1).values())
    wanted = plain_losses(model, batch, proposals, queries, *targets)
    torch.testing.assert_close(ours, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(sum(terms), raw, retain_graph=True) for terms in (ours, wanted)))
    faded = model._losses(proposals, queries, batch, *targets, epoch=7)
    torch.testing.assert_close([faded["iou"], 100 * faded["inter"]], ours[:2])


def test_one_map_serves_all_of_a_recordings_queries_and_text_trains_from_its_epoch(text_model):
    retriever, maps = small_retriever(replace(small_backbone("sfabd", text_model), augment=0)), []
    retriever.backbone.encoder.register_forward_pre_hook(lambda _, inputs: maps.append(len(inputs[0])))
    for epoch in (1, 2):
        sum(retriever(Batch.of([random_segment(30, 5, seed=0)]), epoch).values()).backward()
        assert all((parameter.grad is None) == (epoch == 1) for parameter in retriever.backbone.text.parameters())
    assert maps == [1, 1]


@pytest.mark.parametrize("side", [1, 5, 16, 30])
def test_winograd_equals_a_plain_convolution_and_its_gradients(side):
    torch.manual_seed(0)
    x, weight = torch.randn(20, 6, side, side, requires_grad=True), torch.randn(7, 6, 3, 3, requires_grad=True)
    outputs = winograd.convolve(x, weight), torch.nn.functional.conv2d(x, weight, padding=1)
    results = [(y, *torch.autograd.grad(y, [x, weight], outputs[1].detach())) for y in outputs]
    for ours, plain in zip(*results, strict=True):
        assert_close(ours.detach(), plain.detach(), tolerance=2e-5)
