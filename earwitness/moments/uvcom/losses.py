"""UVCOM's losses. Spans are (centre, width) as shares of the segment. Axes: D layers, S queries, Q moments."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from earwitness.moments.batches import overlap
from earwitness.transfer import to_device

SPAN_WEIGHT, GIOU_WEIGHT, LABEL_WEIGHT = 10, 1, 4
VARIFOCAL_ALPHA, VARIFOCAL_GAMMA, BACKGROUND_WEIGHT = 0.75, 2, 0.1
MARGIN, RANK_TEMPERATURE, RANK_LEVELS = 0.2, 0.5, 12


def edges(spans: Tensor) -> Tensor:
    centre, width = spans.unbind(dim=-1)
    return torch.stack([centre - width / 2, centre + width / 2], dim=-1)


def iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    shared, union, hull = overlap(edges(first), edges(second))
    return shared / union, shared / union - (hull - union) / hull


@torch.no_grad()
def match(spans: Tensor, logits: Tensor, targets: Tensor, counts: np.ndarray) -> Tensor:
    """Rows of (layer, query, moment, window). Each query meets only its own windows, in one copy to the CPU."""
    pairs = spans[:, :, :, None], targets[:, None]
    costs = SPAN_WEIGHT * (pairs[0] - pairs[1]).abs().sum(dim=-1) - GIOU_WEIGHT * iou_and_giou(*pairs)[1]
    table = (costs - LABEL_WEIGHT * logits.sigmoid()[..., None]).nan_to_num().cpu().numpy()
    matched = [
        (layer, query, moment, window)
        for layer, query in np.ndindex(table.shape[:2])
        for moment, window in zip(*linear_sum_assignment(table[layer, query, :, : counts[query]]), strict=True)
    ]
    return to_device(np.array(matched), spans.device)


def varifocal(logits: Tensor, quality: Tensor) -> Tensor:
    """Equation 2, for each moment. `quality` is the IoU of a matched one, and 0 for the rest."""
    weight = torch.where(quality > 0, quality, VARIFOCAL_ALPHA * logits.sigmoid() ** VARIFOCAL_GAMMA)
    return weight * functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")


def moment_losses(
    spans: Tensor, logits: Tensor, targets: Tensor, counts: np.ndarray, label_loss: str
) -> dict[str, Tensor]:
    """Weighted, and summed over the decoder's layers."""
    layer, query, moment, window = match(spans, logits, targets, counts).unbind(dim=1)
    predicted, wanted, matches = spans[layer, query, moment], targets[query, window], len(layer) / len(spans)
    iou, giou = iou_and_giou(predicted, wanted)
    if label_loss == "varifocal":
        label = (
            varifocal(logits, torch.zeros_like(logits).index_put((layer, query, moment), iou.detach())).sum() / matches
        )
    else:  # One logit is the difference of the two that a softmax would take.
        matched = torch.zeros_like(logits).index_put((layer, query, moment), torch.ones_like(iou))
        weight = matched.clamp(min=BACKGROUND_WEIGHT)
        label = functional.binary_cross_entropy_with_logits(logits, matched, weight) * len(spans)
    return {
        "span": SPAN_WEIGHT * (predicted - wanted).abs().sum() / (2 * matches),
        "giou": GIOU_WEIGHT * (1 - giou).sum() / matches,
        "label": LABEL_WEIGHT * label,
    }


def salient_rows(windows: Tensor, real: Tensor, rows: int) -> Tensor:
    """[S, L] from [S, G, 2] windows in rows. Even the shortest window marks a row."""
    last = (windows[..., 1:].floor() - 1).clamp(min=0)
    places = torch.arange(rows, device=windows.device)
    return ((windows[..., :1].floor().minimum(last) <= places) & (places <= last) & real[..., None]).any(dim=1)


def saliency_loss(saliency: Tensor, negative: Tensor, salient: Tensor, rows: Tensor, negative_rows: Tensor) -> Tensor:
    """All are [S, L]. `negative` is the saliency under a text that is not true, where `negative_rows` says so."""
    inside, has_inside = _two_of(salient)
    outside, has_outside = _two_of(rows & ~salient)
    inside = torch.where(has_inside, inside, inside[:, :1])
    outside = torch.where(has_outside, outside, inside)
    margin = (MARGIN + saliency.gather(1, outside) - saliency.gather(1, inside)).relu().sum(dim=1)
    joined = torch.cat([saliency.masked_fill(~rows, -1e3), negative.masked_fill(~negative_rows, -1e3)], dim=1)
    logprobs = (joined / RANK_TEMPERATURE).log_softmax(dim=1)[:, : saliency.shape[1]]
    rank = -(logprobs * salient).sum(dim=1) / salient.sum(dim=1) / RANK_LEVELS
    return (margin + rank + (functional.softplus(negative) * negative_rows).sum(dim=1)).mean()


def similarity_loss(summary: Tensor, local: Tensor, sentence: Tensor, salient: Tensor, rows: Tensor) -> Tensor:
    """Of unit vectors: a segment against the batch's sentences, and a sentence against its own rows."""
    pairs = summary @ sentence.T
    whole = -(pairs.log_softmax(dim=0) + pairs.log_softmax(dim=1)).diagonal().mean() / 2
    logprobs = (local @ sentence[..., None])[..., 0].masked_fill(~rows, -1e3).log_softmax(dim=1)
    return (whole - ((logprobs * salient).sum(dim=1) / rows.sum(dim=1)).mean()) / 2


def _two_of(allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Two different random places for each query, and whether each is an allowed one."""
    draws = functional.pad((torch.rand(allowed.shape, device=allowed.device) + 1) * allowed, (0, 1), value=-1)
    values, places = draws.topk(2)
    return places, values > 0
