"""The one scorer: the official evaluator's R1 and mAP, and SFABD's R@n and R@(5,5). All queries go at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from earwitness.errors import require
from earwitness.moments.annotations import Query
from earwitness.moments.predictions import Prediction

THRESHOLDS = np.arange(50, 100, 5) / 100
RANKED, LONGEST_WINDOW = 10, 1500
FIGURES = (
    *("R1@0.5", "R1@0.7", "mAP", "mAP@0.5", "mAP@0.75"),
    *(f"R@{n},IoU={threshold}" for n in (1, 5, "(5,5)") for threshold in (0.5, 0.7)),
)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of windows on the last axis, with broadcasting. It is 0 where either is empty."""
    overlap = (np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])).clip(min=0)
    union = (first[..., 1] - first[..., 0]) + (second[..., 1] - second[..., 0]) - overlap
    return np.divide(overlap, union, out=np.zeros_like(overlap), where=union > 0)


def score(queries: Sequence[Query], predictions: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """In percent, in the official evaluator's shape, with `recall` beside it."""
    kept = ((q, [w for w in q.windows if w[1] - w[0] <= LONGEST_WINDOW]) for q in queries if str(q.id) in predictions)
    pairs = [(windows, predictions[str(query.id)][:RANKED]) for query, windows in kept if windows]
    require(pairs, "No query has both a prediction and an annotated window. Check that the files belong together.")
    counts = np.array([len(windows) for windows, _ in pairs])
    truth, listed = np.zeros((len(pairs), counts.max(), 2)), np.zeros((len(pairs), RANKED, 3))
    listed[..., 2] = -np.inf
    for index, (windows, predicted) in enumerate(pairs):
        truth[index, : len(windows)], listed[index, : len(predicted)] = windows, predicted
    overlaps = iou(listed[:, :, None], truth[:, None])  # [queries, ranks, windows]
    by_score = np.argsort(-listed[..., 2], axis=1, kind="stable")
    precision = _average_precision(np.take_along_axis(overlaps, by_score[..., None], axis=1), counts)
    first = (overlaps[:, 0].max(axis=1) >= THRESHOLDS[:, None]).mean(axis=1)
    maps, r1 = (dict(zip(map(str, THRESHOLDS), map(_percent, x), strict=True)) for x in (precision, first))
    maps["average"] = _percent(precision.mean())
    brief = {
        "R1@0.5": r1["0.5"],
        "R1@0.7": r1["0.7"],
        "mAP": maps["average"],
        "mAP@0.5": maps["0.5"],
        "mAP@0.75": maps["0.75"],
    }
    return {
        "brief": {f"MR-full-{name}": value for name, value in brief.items()},
        "full": {"MR-mAP": maps, "MR-R1": r1},
        "recall": _recalls(overlaps, counts),
        "queries": len(pairs),
    }


def figures(queries: Sequence[Query], predictions: Mapping[str, Prediction]) -> dict[str, float]:
    """By the names in `FIGURES`."""
    scored = score(queries, {key: found.windows for key, found in predictions.items()})
    return {name.removeprefix("MR-full-"): value for name, value in (scored["brief"] | scored["recall"]).items()}


def _average_precision(overlaps: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean over queries at each threshold. Going down the ranks, a window claims the best one still free."""
    overlaps = overlaps[..., ::-1]  # Ties go to the later annotated window.
    free = np.ones((len(THRESHOLDS), len(overlaps), overlaps.shape[2]), bool)
    hits = np.zeros((*free.shape[:2], RANKED), bool)
    for rank in range(RANKED):
        available = overlaps[:, rank] * free
        best = available.argmax(axis=2)
        hits[..., rank] = np.take_along_axis(available, best[..., None], axis=2)[..., 0] >= THRESHOLDS[:, None]
        free[*np.nonzero(hits[..., rank]), best[hits[..., rank]]] = False
    precision = hits.cumsum(axis=2) / np.arange(1, RANKED + 1)
    envelope = np.maximum.accumulate(precision[..., ::-1], axis=2)[..., ::-1]
    return ((envelope * hits).sum(axis=2) / counts).mean(axis=1)


def _recalls(overlaps: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """R@n pools the annotated windows of all queries. R@(5,5) gives each query the same weight."""
    hit = {(n, t): (overlaps[:, :n].max(axis=1) >= t).sum(axis=1) for n in (1, 5) for t in (0.5, 0.7)}
    pooled = {f"R@{n},IoU={t}": _percent(found.sum() / counts.sum()) for (n, t), found in hit.items()}
    return pooled | {f"R@(5,5),IoU={t}": _percent((hit[5, t] / counts).mean()) for t in (0.5, 0.7)}


def _percent(share: float) -> float:
    return round(100 * float(share), 2)
