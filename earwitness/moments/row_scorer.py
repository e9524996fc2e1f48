"""Beyond the papers: score each row for a query, propose the runs that score high, and rank all windows by it.

With little data or time, a set of predicted windows learns far more slowly than a yes or no for each row.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.moments.batches import Batch
from earwitness.moments.scoring import iou

LEVELS = (0.0, -1.0, 1.0, -2.5, 2.5)
"""Logits above which runs are proposed. Each gives other edges."""
CLIPPED, HALF_SURE_SECONDS, DUPLICATE_IOU = 4.0, 2.0, 0.7


class RowScorer(nn.Module):
    """The query meets each row first. The layers over time then see only how well rows fit, whatever the sound."""

    def __init__(self, width: int, audio_width: int, sentence_width: int) -> None:
        super().__init__()
        self.audio = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(audio_width, width), nn.GELU(), nn.Dropout(0.2), nn.Linear(width, width)
        )
        self.query = nn.Sequential(nn.LayerNorm(sentence_width), nn.Linear(sentence_width, width))
        self.fit = nn.Linear(width, 8)
        self.layers = nn.ModuleList(nn.Conv1d(8, 16, 5, padding=2 * step, dilation=step) for step in (1, 2, 4))
        self.returns = nn.ModuleList(nn.Conv1d(16, 8, 1) for _ in self.layers)

    def forward(self, batch: Batch, sentences: Tensor) -> Tensor:
        """[2, S, L] logits: from each row alone, and with its neighbours."""
        audio = self.audio(batch.rows * batch.rows.shape[2] ** 0.5).index_select(0, batch.owner)
        real = batch.real_rows[batch.owner, None]
        x = alone = self.fit(audio * self.query(sentences.detach())[:, None]).mT
        for layer, back in zip(self.layers, self.returns, strict=True):
            x = x + back(functional.gelu(layer(x * real)))
        return torch.stack([alone[:, 0], x[:, 0]]).float()

    def loss(self, batch: Batch, sentences: Tensor) -> Tensor:
        """A row's label is the share of it that the query's windows cover."""
        starts = torch.arange(batch.rows.shape[1], device=batch.rows.device)
        covered = (batch.windows[..., 1:].minimum(starts + 1) - batch.windows[..., :1].maximum(starts)).clamp(min=0)
        labels, real = covered.sum(dim=1).clamp(max=1), batch.real_rows[batch.owner]
        losses = functional.binary_cross_entropy_with_logits(
            self(batch, sentences), labels.expand(2, -1, -1), reduction="none"
        )
        return (losses * real).sum() / real.sum()


def best_runs(values: np.ndarray, count: int) -> list[tuple[int, int]]:
    """The run with the greatest sum, then the greatest that avoids it, and so on while any is positive."""
    values = values.astype(float)
    runs: list[tuple[int, int]] = []
    barrier = -np.abs(values).sum() - 1
    while len(runs) < count and values.max() > 0:
        sums = np.concatenate([[0], values.cumsum()])
        end = int((sums - np.minimum.accumulate(sums)).argmax())
        start = int(sums[:end].argmin())
        runs.append((start, end))
        values[start:end] = barrier
    return runs


def rank_windows(own: np.ndarray, logits: np.ndarray, row_seconds: float, model_share: float, count: int) -> np.ndarray:
    """[windows, 3] in rows, best first, from the model's [windows, 3] and a segment's [rows] of logits."""
    logits = logits.clip(-CLIPPED, CLIPPED)
    runs = [_edges(logits - level, run) for level in LEVELS for run in best_runs(logits - level, count)]
    windows = np.concatenate([np.reshape(runs, (-1, 2)), own[:, :2]])
    sums = np.interp(windows, np.arange(len(logits) + 1), np.concatenate([[0], logits.cumsum()]))
    support = np.diff(sums)[:, 0] * row_seconds / (CLIPPED * HALF_SURE_SECONDS)
    agreement = (iou(windows[:, None], own[None]) * own[:, 2]).max(axis=1, initial=0)
    scores = (1 - model_share) * (1 + support / (1 + np.abs(support))) / 2 + model_share * agreement
    return _distinct(np.column_stack([windows, scores]), count)


def _edges(values: np.ndarray, run: tuple[int, int]) -> tuple[float, float]:
    """Between the centres of the rows on either side, where the logit crosses zero."""

    def crossing(row: int) -> float:
        if row in (0, len(values)) or values[row - 1] * values[row] >= 0:
            return row
        return row - 0.5 + values[row - 1] / (values[row - 1] - values[row])

    return crossing(run[0]), crossing(run[1])


def _distinct(windows: np.ndarray, count: int) -> np.ndarray:
    """Best first. One that overlaps a better one loses that share of its score, so other moments come before it."""
    kept: list[np.ndarray] = []
    windows = windows.copy()
    while len(windows) and len(kept) < count:
        kept.append(best := windows[windows[:, 2].argmax()].copy())
        shared = (np.minimum(windows[:, 1], best[1]) - np.maximum(windows[:, 0], best[0])).clip(min=0)
        windows[:, 2] *= 1 - 0.5 * shared / np.minimum(np.diff(windows[:, :2])[:, 0], best[1] - best[0]).clip(min=1e-9)
        windows = windows[(iou(windows, best) < DUPLICATE_IOU) & (windows[:, 1] > windows[:, 0])]
    return np.reshape(kept, (-1, 3))
