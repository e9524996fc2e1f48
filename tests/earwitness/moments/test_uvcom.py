from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from earwitness import products
from earwitness.cpu import dropout
from earwitness.moments.batches import Batch, EncodedQuery, Segment
from earwitness.moments.scoring import iou
from earwitness.moments.uvcom import losses
from earwitness.moments.uvcom.decoder import QueryGenerator
from earwitness.moments.uvcom.encoder import em_centres, random_walk
from earwitness.moments.uvcom.layers import Attention, unit
from earwitness.optimizer import Optimizer
from earwitness.schedule import cosine_rate
from tests.moments import AUDIO_WIDTH, TEXT_WIDTH, UVCOM, random_segment, small_retriever
from trainers.moments.learner import RetrievalLearner

REAL = torch.arange(9)[None] < 7


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_em_by_one_product_equals_gaussian_distances():
    x, centres = torch.randn(1, 9, 5), torch.randn(3, 5)
    wanted = centres
    for _ in range(5):
        shares = (-(unit(wanted)[:, None] - unit(x[0, :7])).square().sum(dim=2) / (2 * 1.2**2)).softmax(dim=0)
        wanted = shares @ x[0, :7] / shares.sum(dim=1, keepdim=True)
    torch.testing.assert_close(em_centres(centres, x, REAL)[0], wanted)


def test_the_small_solve_equals_inverting_the_whole_walk():
    x, centres = torch.randn(1, 9, 5), torch.randn(1, 3, 5)
    affinity = (5 * unit(centres[0]) @ unit(x[0, :7]).T).softmax(dim=0)
    walk = affinity.T @ (affinity / affinity.sum(dim=1, keepdim=True))
    wanted = 0.5 * torch.inverse(torch.eye(7) - 0.25 * walk) @ (x[0, :7] + 0.5 * affinity.T @ centres[0])
    torch.testing.assert_close(random_walk(x, centres, REAL)[0, :7], wanted)


def test_the_single_vector_generator_equals_slot_attention():
    generator, sentence, memory = QueryGenerator(UVCOM), torch.randn(1, 16), torch.randn(1, 9, 16)
    slots, rows, (to_query, to_key) = (
        sentence.expand(4, -1),
        generator.input_norm(memory[0, :7]),
        torch.randn(2, 16, 16),
    )
    for _ in range(5):
        weights = ((slots @ to_query) @ (rows @ to_key).T / 4).softmax(dim=0)
        slots = slots + weights @ generator.value(rows) / weights.sum(dim=1, keepdim=True)
        slots = slots + generator.update(slots)
    torch.testing.assert_close(
        generator(sentence, memory, REAL).expand(4, -1), generator.output_norm(slots), atol=1e-4, rtol=0
    )


def test_moment_losses_equal_matching_each_query_and_layer_alone():
    spans, logits = (torch.rand(2, 3, 4, 2) / 2 + 0.1).requires_grad_(), torch.randn(2, 3, 4)
    targets, counts = torch.rand(3, 6, 2) / 2 + 0.1, np.array([1, 6, 2])
    wanted = 0
    for layer, query in np.ndindex(2, 3):
        own, p = targets[query, : counts[query]], logits[layer, query].sigmoid()
        distance = torch.cdist(spans[layer, query], own, p=1)
        iou, giou = losses.iou_and_giou(spans[layer, query, :, None], own)
        pairs = linear_sum_assignment((10 * distance - giou - 4 * p[:, None]).detach())
        q = torch.zeros(4).index_put((torch.tensor(pairs[0]),), iou[pairs].detach())
        varifocal = torch.where(q > 0, -q * (q * p.log() + (1 - q) * (1 - p).log()), -0.75 * p**2 * (1 - p).log())
        wanted = wanted + (5 * distance[pairs].sum() + (1 - giou[pairs]).sum() + 4 * varifocal.sum()) / 7
    ours = sum(losses.moment_losses(spans, logits, targets, counts, "varifocal").values())
    torch.testing.assert_close(ours, wanted)
    torch.testing.assert_close(torch.autograd.grad(ours, spans), torch.autograd.grad(wanted, spans))


def test_every_window_marks_salient_rows():
    windows = torch.tensor([[[0.2, 0.6], [3.5, 6.9], [8, 9]]])
    assert losses.salient_rows(windows, torch.tensor([[True, True, False]]), 9).nonzero()[:, 1].tolist() == [0, 3, 4, 5]


def test_the_saliency_loss_by_hand_and_at_extremes():
    saliency, negative = torch.tensor([[1.0, 0.9, 0.9, 99]]), torch.tensor([[0.0, -1, 200, 99]])
    rows, salient = torch.tensor([[True, True, True, False]]), torch.tensor([[True, False, False, False]])
    rank = -(torch.tensor([1, 0.9, 0.9, 0, -1, 200]) / 0.5).log_softmax(dim=0)[0] / 12
    wanted = 2 * 0.1 + rank + np.log(2) + np.log1p(np.exp(-1)) + 200
    torch.testing.assert_close(losses.saliency_loss(saliency, negative, salient, rows, rows), wanted)


def test_a_negative_text_is_never_true_of_the_recording():
    first, second = random_segment(9, 2, seed=0), random_segment(9, 1, seed=1)
    assert Batch.of([first, second, first]).negative.tolist() == [2, 2, 3, 2, 2]
    assert Batch.of([first]).negative.tolist() == [-1, -1]


def test_prediction_runs_no_negative_pass_and_projects_a_recording_once():
    retriever, seen = small_retriever(UVCOM).eval(), []
    for part in (retriever.backbone.audio_input, retriever.backbone.encoder, retriever.backbone.audio_similarity):
        part.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    retriever.predict(Batch.of([random_segment(9, 3, seed=0)]), [1.0])
    assert seen == [1, 3]


def test_dropout_drops_its_share_independently_and_scales_the_rest():
    x = torch.ones(999, 401, requires_grad=True)
    output = products.Dropout(0.1)(x)
    assert output.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert torch.equal(torch.autograd.grad(output.sum(), x)[0], output)
    gone = (output == 0).flatten().float()
    assert [gone[lane::4].mean() for lane in range(4)] == pytest.approx([0.1] * 4, abs=0.004)
    assert (gone[1:] * gone[:-1]).mean() == pytest.approx(0.01, abs=0.001)


def test_attention_in_chunks_equals_plain_attention_under_the_same_mask(monkeypatch):
    inputs, real = torch.randn(3, 5, 2, 9, 4, requires_grad=True), torch.arange(9) < torch.arange(5, 10)[:, None]
    mask = dropout.kept((5, 2, 9, 9), 0.3)
    chunks = iter(mask.split(2))
    monkeypatch.setattr(dropout, "WEIGHTS_AT_ONCE", 2 * 2 * 9 * 9)
    monkeypatch.setattr(dropout, "kept", lambda shape, share: next(chunks))
    weights = (inputs[0] @ inputs[1].mT / 2).masked_fill(~real[:, None, None], -torch.inf).softmax(dim=-1)
    ours, wanted = products.attention(*inputs, real, 0.3), (weights * mask / 0.7) @ inputs[2]
    torch.testing.assert_close(ours, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in (ours, wanted)))


def test_the_decoder_alone_learns_to_find_the_queried_sound():
    rng = np.random.default_rng(0)
    sounds, words = 3 * rng.normal(size=(2, AUDIO_WIDTH)), rng.normal(size=(2, 2, TEXT_WIDTH))

    def segment():
        """Each half holds one of two sounds, so only the query says which window is meant."""
        rows, asked, length = rng.normal(size=(24, AUDIO_WIDTH)), rng.integers(2), rng.integers(4, 8)
        starts = rng.permutation(rng.integers(0, 12 - length, 2) + np.array([0, 12]))
        for sound, start in zip(sounds, starts, strict=True):
            rows[start : start + length] += sound
        query = EncodedQuery(str(asked), words[asked], np.array([[starts[asked], starts[asked] + length]]))
        return Segment(rows, [query], frozenset("01"))

    settings = replace(UVCOM, width=32, feed_forward=32, encoder_layers=1, dropout=0, input_dropout=0)
    learner = RetrievalLearner(small_retriever(settings, evidence=0), Optimizer(3e-3), "cpu")
    for step in range(1, 401):
        learner.step(Batch.of([segment() for _ in range(16)]), 1, cosine_rate(step, 400, 1, 0.05))
    batch = Batch.of([segment() for _ in range(100)])
    tops = np.array([windows[0] for windows, _ in learner.retriever.eval().predict(batch, [1.0] * 100)])
    assert np.mean(iou(tops, batch.windows[:, 0].numpy()) >= 0.5) > 0.8


def test_tiles_change_no_loss_and_no_gradient(monkeypatch):
    batch, results = Batch.of([random_segment(rows, 2, rows) for rows in (5, 9, 7)]), []
    for rows in (10, 10_000):
        monkeypatch.setattr("earwitness.cpu.tiles.ROWS_A_TILE", rows)
        retriever = small_retriever(UVCOM).eval()
        loss = sum(retriever(batch, 1).values())
        results.append((loss, *torch.autograd.grad(loss, list(retriever.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("queries", "keys"), [(20, 3), (3, 20)])
def test_folded_attention_equals_plain_attention(queries, keys):
    torch.manual_seed(0)
    layer, real = Attention(UVCOM).eval(), torch.arange(keys) < torch.tensor([[keys], [2]])
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    inputs = [torch.randn(2, places, UVCOM.width, requires_grad=True) for places in (queries, keys, keys)]
    outputs = layer(*inputs, real), layer._plain(*inputs, real)
    results = [(y, *torch.autograd.grad(y.square().sum(), [*inputs, *layer.parameters()])) for y in outputs]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
    assert not torch.equal(*outputs)
