"""Dropout, and attention with dropout, that are quick and lean.

On a CPU torch draws a random number for each element on one thread and keeps the mask as floats, and its
fused attention takes no dropout. At UVCOM's size that is half of a training step.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

WEIGHTS_AT_ONCE = 1 << 20
"""Attention weights that still fit a CPU's cache."""


def kept(shape: torch.Size | tuple[int, ...], share: float) -> Tensor:
    """1 for what stays and 0 for what drops, in bytes. Each 64-bit draw decides four, and torch's seed decides all."""
    count = torch.Size(shape).numel()
    draws = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-count // 4)).view(np.uint16)
    return torch.from_numpy((draws[:count] >= round(share * (1 << 16))).view(np.uint8)).view(shape)


def dropout(x: Tensor, share: float) -> Tensor:
    return _Masked.apply(x, kept(x.shape, share), 1 / (1 - share))


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.mask, ctx.scale = mask, scale
        return mask.to(x.dtype).mul_(scale).mul_(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.mask.to(gradient.dtype).mul_(ctx.scale).mul_(gradient), None, None


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, share: float) -> Tensor:
    """Attention over [items, heads, places, width], under an [items, 1, 1, places] mask of the keys."""
    size = max(1, WEIGHTS_AT_ONCE // (query.shape[1] * query.shape[2] * key.shape[2]))
    bias = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
    outputs = []
    for q, k, v, b in zip(*(x.split(size) for x in (query * query.shape[-1] ** -0.5, key, value, bias)), strict=True):
        keep = kept((*q.shape[:3], k.shape[2]), share)
        outputs.append(checkpoint(_attention, q, k, v, b, keep, use_reentrant=False, preserve_rng_state=False))
    return torch.cat(outputs) / (1 - share)


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, keep: Tensor) -> Tensor:
    return _Masked.apply((query @ key.mT).add_(bias).softmax(dim=-1), keep, 1.0) @ value
