import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.moments.annotations import Query
from earwitness.moments.predictions import Prediction, read_predictions, read_unrefined
from earwitness.moments.refinement import Refinement, refine
from earwitness.moments.scoring import iou, score
from jobs import moments_score
from tests.helpers import SHARED, needs_shared, write_jsonl

windows = st.tuples(st.integers(0, 12), st.integers(1, 6)).map(lambda pair: (pair[0], sum(pair)))


def scored(*cases):
    queries = [Query(n, "", "", windows=tuple(truth)) for n, (truth, _) in enumerate(cases)]
    return score(queries, {str(n): np.array(found, float).reshape(-1, 3) for n, (_, found) in enumerate(cases)})


def plain_ap(truth, found, threshold):
    free, hits = list(truth), []
    for window in sorted(found[:10], key=lambda window: -window[2]):
        fits = [float(iou(np.array(window, float), np.array(other, float))) for other in free]
        hits.append(bool(fits) and max(fits) >= threshold)
        if hits[-1]:
            free.pop(max(range(len(free)), key=lambda index: (fits[index], index)))
    precision = [sum(hits[: rank + 1]) / (rank + 1) for rank in range(len(hits))]
    return sum(max(precision[rank:]) for rank, hit in enumerate(hits) if hit) / len(truth)


@needs_shared
def test_every_official_metrics_of_the_dcase_baseline(capsys):
    public = SHARED / "public"
    moments_score.main(
        [f"--annotations={public}/castella_val_release.jsonl", f"--predictions={public}/best_castella_val_preds.jsonl"]
    )
    ours, official = (
        json.loads(capsys.readouterr().out),
        json.loads((public / "best_castella_val_preds_metrics.json").read_text()),
    )
    assert {part: ours[part] for part in official} == official


def test_the_worked_examples():
    result = scored(([(0, 10), (20, 30)], [[0, 10, 0.9], [0, 9, 0.8], [20, 27, 0.7]]))["full"]
    assert list(result["MR-mAP"].values()) == [83.33] * 5 + [50.0] * 5 + [66.67]
    assert set(result["MR-R1"].values()) == {100}
    assert scored(([(0, 1), (2, 3)], [[5, 6, 3], [0, 1, 2], [2, 3, 1]]))["brief"]["MR-full-mAP"] == 66.67
    five = [(n, n + 1) for n in range(5)]
    recall = scored((five, [[*window, 1] for window in five[:3]]), (five, [[0, 1, 1]]))["recall"]
    assert (recall["R@(5,5),IoU=0.5"], recall["R@1,IoU=0.7"]) == (40, 20)


@given(
    st.lists(
        st.tuples(
            st.lists(windows, min_size=1, max_size=12), st.lists(st.tuples(windows, st.integers(0, 3)), max_size=12)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_all_queries_at_once_equal_one_by_one(cases):
    cases = [(truth, [[*window, rank] for window, rank in found]) for truth, found in cases]
    for threshold, value in list(scored(*cases)["full"]["MR-mAP"].items())[:10:3]:
        assert value == pytest.approx(100 * np.mean([plain_ap(*case, float(threshold)) for case in cases]), abs=0.006)


def test_a_submission_without_scores_keeps_its_order_and_ids_must_match(tmp_path):
    queries = [Query(1, "", "", windows=((0, 4),)), Query("b", "", "", windows=((0, 4),))]
    path = write_jsonl(
        tmp_path / "p.jsonl",
        [{"qid": 1, "pred_relevant_windows": [[9, 9], [0, 4]]}, {"qid": "c", "pred_relevant_windows": []}],
    )
    with pytest.raises(UserError, match=r"(?s)line 2: no query has the id 'c'.*the query b has no prediction"):
        read_predictions(path, queries)
    assert score(queries, read_predictions(path, queries, lenient=True))["brief"]["MR-full-mAP"] == 50


def plain_score(saliency, window, moved, settings):
    (start, end), (first, last) = window, moved
    reach = int(settings.reach) if settings.outside == "margin" else len(saliency)
    outside = [*saliency[max(0, first - reach) : first], *saliency[last : last + reach]]
    if not (0 <= first < last <= len(saliency) and outside):
        return -np.inf
    cost = settings.alpha * (abs(first - start) + abs(last - end)) + settings.beta * abs(last - first - end + start)
    return np.mean(saliency[first:last]) - np.mean(outside) - cost


@given(
    st.lists(windows, min_size=1, max_size=3), st.sampled_from(["rest", "margin"]), st.floats(0, 0.1), st.floats(0, 0.1)
)
def test_refinement_by_prefix_sums_maximises_equation_3(tops, outside, alpha, beta):
    rng, settings = np.random.default_rng(0), Refinement(5, alpha, beta, outside)
    found = {
        str(n): Prediction(np.array([[*top, 0.9], [1, 2, 0.5]]), rng.normal(size=19 + n), 1.0, 19 + n)
        for n, top in enumerate(tops)
    }
    for top, before, after in zip(tops, found.values(), refine(found, settings).values(), strict=True):
        moves = [(top[0] + a, top[1] + b) for a in range(-5, 6) for b in range(-5, 6)]
        best = max(plain_score(before.saliency, top, moved, settings) for moved in moves)
        assert plain_score(before.saliency, top, after.windows[0, :2].astype(int), settings) == pytest.approx(best)
        assert after.windows.ravel()[2:].tolist() == [0.9, 1, 2, 0.5]


@pytest.mark.parametrize("broken", [{"saliency": [None, 1]}, {"duration": float("inf")}, {"row_seconds": 0}])
def test_unrefined_rows_that_would_score_wrongly_are_refused(tmp_path, broken):
    row = {"format": 1, "pred_relevant_windows": [[0, 1, 1]], "saliency": [0, 1], "row_seconds": 1, "duration": 2}
    location = write_jsonl(tmp_path / "unrefined.jsonl", [row | {"qid": 1}, row | {"qid": 2} | broken])
    with pytest.raises(UserError, match=r"1 problem.*\n  line 2: a row needs finite"):
        read_unrefined(location, [Query(1, "", ""), Query(2, "", "")])
