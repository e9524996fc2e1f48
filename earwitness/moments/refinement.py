"""Boundary refinement, equation 3 of the paper: move the top window's edges to where saliency drops."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from earwitness.errors import require
from earwitness.moments.predictions import Prediction

QUERIES_AT_ONCE = 512


@dataclass(frozen=True)
class Refinement:
    """How the top window's edges move after prediction."""

    reach: float = 5.0
    """The most seconds that an edge moves; 0 turns refinement off."""
    alpha: float = 0.1
    """The cost of each second that an edge moves."""
    beta: float = 0.1
    """The cost of each second by which the length changes."""
    outside: Literal["rest", "margin"] = "margin"
    """What a window's saliency is compared with: the rest of the recording, or `reach` seconds on either side."""

    def __post_init__(self) -> None:
        require(min(self.reach, self.alpha, self.beta) >= 0, "refinement.reach, alpha and beta must be 0 or more.")
        require(self.reach <= 30, "refinement.reach must be at most 30 s.")

    def unused(self) -> dict[str, str]:
        names = () if self.reach else ("refinement.alpha", "refinement.beta", "refinement.outside")
        return dict.fromkeys(names, "with --refinement.reach 0")


def refine(predictions: Mapping[str, Prediction], settings: Refinement) -> dict[str, Prediction]:
    refined = dict(predictions)
    keys = [key for key, found in predictions.items() if len(found.windows)] if settings.reach else []
    for first in range(0, len(keys), QUERIES_AT_ONCE):
        some = keys[first : first + QUERIES_AT_ONCE]
        for key, edges in zip(some, _best_edges([predictions[key] for key in some], settings), strict=True):
            windows = predictions[key].windows.copy()
            windows[0, :2] = edges.round(3)
            refined[key] = replace(predictions[key], windows=windows)
    return refined


def _best_edges(found: list[Prediction], settings: Refinement) -> np.ndarray:
    """Axes: queries, moves of the start, moves of the end."""
    step, last, start, end = np.array([(p.row_seconds, p.duration, *p.windows[0, :2]) for p in found]).T[
        ..., None, None
    ]
    most = int(settings.reach / step.min() + 1e-9)
    moves = np.array(sorted(range(-most, most + 1), key=abs))  # A tie goes to the smaller move.
    early, late = moves[:, None] * step, moves[None, :] * step
    starts, ends = start + early, end + late
    # All the prefix sums lie end to end, so that one interpolation integrates saliency up to any time.
    sums = np.concatenate([np.cumsum([0, *p.saliency.tolist()]) for p in found])
    rows = np.array([len(p.saliency) for p in found])[:, None, None]
    offsets = np.cumsum(rows + 1, axis=0) - rows - 1
    last = np.minimum(last, rows * step)

    def integral(time: np.ndarray) -> np.ndarray:
        return np.interp(offsets + time.clip(0, last) / step, np.arange(len(sums)), sums) * step

    margin = settings.reach if settings.outside == "margin" else np.inf
    low, high = (starts - margin).clip(0, last), (ends + margin).clip(0, last)
    inside, length = integral(ends) - integral(starts), ends - starts
    around = high - low - length
    allowed = (starts >= 0) & (ends <= last + 1e-9) & (length > 1e-6) & (around > 1e-6)
    allowed &= np.maximum(abs(early), abs(late)) <= settings.reach + 1e-9
    with np.errstate(divide="ignore", invalid="ignore"):
        contrast = inside / length - (integral(high) - integral(low) - inside) / around
    cost = settings.alpha * (abs(early) + abs(late)) + settings.beta * abs(late - early)
    scores = np.where(allowed, contrast - cost, -np.inf).reshape(len(found), -1)
    # A window with no outside has no contrast to compare with, so it stays.
    best = np.where(allowed[:, 0, 0], scores.argmax(axis=1), 0)
    index, (row, column) = np.arange(len(found)), np.divmod(best, len(moves))
    return np.stack([starts[index, row, 0], ends[index, 0, column]], axis=1)
