from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.moments.batches import Batch, EncodedQuery
from earwitness.moments.retriever import Retriever
from earwitness.moments.row_scorer import best_runs, rank_windows
from earwitness.moments.search import NO_WINDOWS, Search, search, span_starts, spans
from tests.moments import random_segment, small_backbone, small_retriever

KINDS = ["uvcom", "sfabd", "convnet"]


@pytest.mark.parametrize("evidence", [0, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_a_prediction_does_not_depend_on_its_batch(kind, evidence, text_model):
    retriever = small_retriever(small_backbone(kind, text_model), evidence).eval()
    retriever.mean += 1
    segments = [random_segment(rows, 2, seed) for seed, rows in enumerate([40, 17, 1])]
    together = retriever.predict(Batch.of(segments), [1.0] * 3)
    alone = [retriever.predict(Batch.of([replace(s, queries=[q])]), [1.0])[0] for s in segments for q in s.queries]
    for (windows, saliency), (own_windows, own_saliency) in zip(together, alone, strict=True):
        np.testing.assert_allclose(saliency, own_saliency, atol=1e-4)
        np.testing.assert_allclose(windows[:, 2], own_windows[:, 2], atol=1e-4)
        if len(saliency) > 1:  # One row makes all of SFABD's proposals tie.
            np.testing.assert_allclose(windows, own_windows, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_no_parameter_is_unused_even_with_one_row_and_in_bfloat16(kind, text_model):
    retriever = small_retriever(small_backbone(kind, text_model))
    batch = Batch.of([random_segment(rows, 2, seed) for seed, rows in enumerate([40, 17, 1])])
    torch.manual_seed(0)
    sum(retriever(batch, epoch=2).values()).backward()
    assert [name for name, p in retriever.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    with torch.autocast("cpu", torch.bfloat16):
        terms = retriever(batch, epoch=2)
    assert all(term.dtype == torch.float32 and term.isfinite() for term in terms.values())
    sum(terms.values()).backward()


@pytest.mark.parametrize("kind", ["uvcom", "sfabd"])
def test_a_saved_model_predicts_the_same_and_refuses_other_widths(kind, text_model, tmp_path):
    retriever, segment = small_retriever(small_backbone(kind, text_model)).eval(), random_segment(30, 2, 0)
    retriever.spread *= torch.rand(12) + 1
    retriever.save(str(tmp_path))
    loaded = Retriever.load(str(tmp_path))
    np.testing.assert_equal(loaded.predict(Batch.of([segment]), [1.0]), retriever.predict(Batch.of([segment]), [1.0]))
    with pytest.raises(UserError, match="5 columns"):
        loaded.predict(Batch.of([replace(segment, rows=segment.rows[:, :5])]), [1.0])


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=20))
def test_the_first_run_has_the_greatest_sum_and_runs_do_not_overlap(values):
    runs = best_runs(np.array(values), 10)
    best = max(sum(values[a:b]) for a in range(len(values)) for b in range(a, len(values) + 1))
    assert [sum(values[a:b]) for a, b in runs[:1]] == [best] * (best > 0)
    rows = [row for start, end in runs for row in range(start, end)]
    assert len(rows) == len(set(rows))


def test_evidence_bridges_a_dip_and_the_models_own_windows_still_rank():
    logits = np.array([-4.0] * 5 + [4, 4, -1, 4, 4] + [-4] * 10 + [4] + [-4] * 9)
    ranked = rank_windows(np.array([[25, 27, 0.9]]), logits, 1.0, 0.2, 10)
    assert ranked[:2, :2].tolist() == [[5, 10], [20, 21]]
    assert [25, 27] in ranked[:, :2].tolist()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.none() | st.integers(4, 20))
def test_streamed_spans_are_the_planned_ones(sizes, size):
    rows = np.arange(sum(sizes))
    streamed = list(spans(np.split(rows, np.cumsum(sizes)[:-1]), size))
    assert [span.start for span in streamed] == span_starts(len(rows), size)
    assert all(np.array_equal(span.rows, rows[span.start :][:size]) for span in streamed)


@given(st.integers(0, 190), st.integers(1, 10), st.integers(0, 40))
def test_a_window_anywhere_in_a_long_recording_is_found_once_and_whole(start, length, tail):
    """The stand-in for a model reports the marked rows of each span, so only the merging is on trial."""

    def predict(batch, row_seconds):
        marks = [rows[:count, 0].numpy() for rows, count in zip(batch.rows, batch.lengths, strict=True)]
        return [(np.array([[*run, 0.9] for run in best_runs(2 * own - 1, 1)]).reshape(-1, 3), own) for own in marks]

    rows = np.zeros((start + length + tail, 1))
    rows[start : start + length] = 1
    reader = SimpleNamespace(predict=predict, config=SimpleNamespace(kind="uvcom", span_rows=24))
    ((found,),) = search(
        reader, [Search(np.array_split(rows, 3), 0.5, lambda: len(rows) / 2, [EncodedQuery("", None, NO_WINDOWS)])]
    )
    assert found.windows.tolist() == [[start / 2, (start + length) / 2, 0.9]]
    assert found.saliency.tolist() == rows[:, 0].tolist()
