"""The one scorer: the official evaluator's R1 and mAP, and SFABD's R@n and R@(5,5). Many queries go at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from earwitness.errors import require
from earwitness.moments.annotations import Query
from earwitness.moments.predictions import Prediction

THRESHOLDS = np.arange(50, 100, 5) / 100
RANKED, WINDOWS_AT_ONCE = 10, 1 << 15
METRIC_NAMES = (
    *("R1@0.5", "R1@0.7", "mAP", "mAP@0.5", "mAP@0.75"),
    *(f"R@{n},IoU={threshold}" for n in (1, 5, "(5,5)") for threshold in (0.5, 0.7)),
)
_RECALLS = [(n, threshold) for n in (1, 5) for threshold in (0.5, 0.7)]


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of windows on the last axis, with broadcasting; 0 if either is empty."""
    overlap = (np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])).clip(min=0)
    union = (first[..., 1] - first[..., 0]) + (second[..., 1] - second[..., 0]) - overlap
    return np.divide(overlap, union, out=np.zeros_like(overlap), where=union > 0)


def score(queries: Sequence[Query], predictions: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """In percent, in the official evaluator's shape, with `recall` beside it."""
    kept = [query for query in queries if query.windows and str(query.id) in predictions]
    require(kept, "No query has both a prediction and an annotated window. Check that the files belong together.")
    parts = [_measure(some, predictions) for some in _batches(kept)]
    precisions, firsts, found, counts = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    precision, first = np.sort(precisions).mean(axis=1), firsts.mean(axis=1)  # Sorted, so that no order shows in a sum.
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
        "recall": _recalls(found, counts),
        "queries": len(kept),
    }


def retrieval_metrics(queries: Sequence[Query], predictions: Mapping[str, Prediction]) -> dict[str, float]:
    """The scores in percent, by the names in `METRIC_NAMES`."""
    scored = score(queries, {key: found.windows for key, found in predictions.items()})
    return {name.removeprefix("MR-full-"): value for name, value in (scored["brief"] | scored["recall"]).items()}


def _batches(queries: Sequence[Query]) -> Iterator[Sequence[Query]]:
    """Queries with about as many windows, since a batch is padded to its longest."""
    alike = defaultdict(list)
    for query in queries:
        alike[1 << (len(query.windows) - 1).bit_length()].append(query)
    for most, some in alike.items():
        size = max(1, WINDOWS_AT_ONCE // most)
        yield from (some[start : start + size] for start in range(0, len(some), size))


def _measure(queries: Sequence[Query], predictions: Mapping[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    """With queries on the last axis: AP and R1 by threshold, the windows found by `_RECALLS`, and those annotated."""
    counts = np.array([len(query.windows) for query in queries])
    truth, listed = np.zeros((len(queries), counts.max(), 2)), np.zeros((len(queries), RANKED, 3))
    listed[..., 2] = -np.inf
    for index, query in enumerate(queries):
        # The order of the windows breaks ties, which the order of a file's rows must not.
        windows = sorted(query.windows) if query.window_a_row else query.windows
        predicted = predictions[str(query.id)][:RANKED]
        truth[index, : len(windows)], listed[index, : len(predicted)] = windows, predicted
    overlaps = iou(listed[:, :, None], truth[:, None])  # [queries, ranks, windows]
    by_score = np.argsort(-listed[..., 2], axis=1, kind="stable")
    precision = _average_precision(np.take_along_axis(overlaps, by_score[..., None], axis=1), counts)
    found = np.stack([(overlaps[:, :n].max(axis=1) >= threshold).sum(axis=1) for n, threshold in _RECALLS])
    return precision, overlaps[:, 0].max(axis=1) >= THRESHOLDS[:, None], found, counts


def _average_precision(overlaps: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[thresholds, queries] Going down the ranks, a window claims the best one still free."""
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
    return (envelope * hits).sum(axis=2) / counts


def _recalls(windows_found: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """R@n pools the annotated windows of all queries. R@(5,5) gives each query the same weight."""
    hit = dict(zip(_RECALLS, windows_found, strict=True))
    pooled = {f"R@{n},IoU={t}": _percent(found.sum() / counts.sum()) for (n, t), found in hit.items()}
    return pooled | {f"R@(5,5),IoU={t}": _percent(np.sort(hit[5, t] / counts).mean()) for t in (0.5, 0.7)}


def _percent(share: float) -> float:
    return round(100 * float(share), 2)
