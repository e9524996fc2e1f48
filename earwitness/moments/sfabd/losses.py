"""SFABD's losses and its boundary detection. Axes: S queries, M targets, V proposals of the batch's bank."""

import torch
from torch import Tensor
from torch.nn import functional

INTER_MARGIN, INTER_TEMPERATURE, INTRA_TEMPERATURE = 0.3, 0.1, 0.05


def iou_loss(logits: Tensor, overlaps: Tensor, kept: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, (2 * overlaps - 1).clamp(0, 1), reduction="none")
    return (losses * kept).sum() / kept.sum()


def rivals(cosines: Tensor, allowed: Tensor, temperature: float) -> Tensor:
    """The log of each row's summed negatives. With none, it is so low that the loss is 0."""
    return (cosines / temperature).masked_fill(~allowed, -1e4).logsumexp(dim=-1)


def contrastive(positive: Tensor, log_rivals: Tensor, margin: float, temperature: float) -> Tensor:
    return functional.softplus(log_rivals - (positive - margin) / temperature)


def inter_loss(moments: Tensor, queries: Tensor, owns: Tensor, to_bank: Tensor, negatives: Tensor) -> Tensor:
    """`owns` is [M, S], and says whose target each moment is. `to_bank` and `negatives` are [S, V]."""
    cosines = moments @ queries.T
    positive = (cosines * owns).sum(dim=1)
    other_queries = rivals(cosines, ~owns, INTER_TEMPERATURE)
    other_moments = (rivals(to_bank, negatives, INTER_TEMPERATURE) * owns).sum(dim=1)
    return (
        contrastive(positive, torch.stack([other_queries, other_moments]), INTER_MARGIN, INTER_TEMPERATURE)
        .mean(dim=1)
        .sum()
    )


def intra_loss(moments: Tensor, query_of: Tensor, bank: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """Over ordered pairs of one query's moments, each with itself too."""
    others = rivals(moments @ bank.T, negatives[query_of], INTRA_TEMPERATURE)
    pairs = query_of[:, None] == query_of
    return (contrastive(moments @ moments.T, others[:, None], margin, INTRA_TEMPERATURE) * pairs).sum() / pairs.sum()


@torch.no_grad()
def false_negatives(to_moments: Tensor, owns: Tensor, to_bank: Tensor, negatives: Tensor, slope: float) -> Tensor:
    """Semantic Boundary Detection: the [S, V] negatives that fit a query better than its best target does.

    Only a share of them goes, which grows as targets move away from the average negative. `to_moments` is [M, S].
    """
    targets, similarity = (1 + to_moments) / 2, (1 + to_bank) / 2
    average = (similarity * negatives).sum(dim=1) / negatives.sum(dim=1).clamp(min=1)
    rate = (slope * ((targets * owns).sum(dim=0) / owns.sum(dim=0) - average)).clamp(0, 1)
    candidates = negatives & (similarity > (targets * owns).amax(dim=0)[:, None])
    removed = (rate * candidates.sum(dim=1)).floor().nan_to_num()
    # A GPU sorts them all sooner than it says how many are needed.
    order = (similarity * candidates).topk(int(removed.max()) if removed.is_cpu else candidates.shape[1]).indices
    return torch.zeros_like(negatives).scatter(
        1, order, torch.arange(order.shape[1], device=order.device) < removed[:, None]
    )
