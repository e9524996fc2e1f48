"""A linear layer's product, by oneDNN, with the weight on the left, or as torch has it: whichever is quickest."""

import os
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""oneDNN uses it on every CPU that has it. Torch's BLAS leaves it idle on AMD's, and takes twice the time."""
LARGE_WEIGHT = 1 << 16
"""Below this, no other way gains, and oneDNN compiles a kernel for each new shape."""
FEW_ROWS = 128
"""Up to this, as in a decoding step, BLAS takes as little as half the time with the weight on the left."""

# oneDNN and torch each keep 1,024 kernels, which come to gigabytes when batches vary in length. They read these at
# their first product.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not x.numel() or weight.numel() < LARGE_WEIGHT:
        return functional.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    if _suits_onednn(x, weight):
        rows = _ByOneDnn.apply(rows, weight, bias)
    elif len(rows) <= FEW_ROWS:
        rows = (weight @ rows.T).T.contiguous()
        rows = rows if bias is None else rows + bias
    else:
        rows = functional.linear(rows, weight, bias)
    return rows.view(*x.shape[:-1], -1)


def linear_each(x: Tensor, weights: Tensor) -> Tensor:
    """`x @ weights.mT`, for [items, rows, inputs] and [items, outputs, inputs]."""
    return torch.stack(list(map(linear, x, weights))) if _suits_onednn(x, weights[0]) else x @ weights.mT


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return AVX512 and x.dtype == weight.dtype == torch.float32 and weight.numel() >= LARGE_WEIGHT


class _ByOneDnn(torch.autograd.Function):
    """Torch's operator has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (for_rows, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        gradient = gradient.contiguous()
        return (
            _product(gradient, weight.T) if for_rows else None,
            _product(gradient.T, rows.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The operator is private, and torch has no public way to it. Its tests compare it with the plain product."""
    dense = weight if weight.T.is_contiguous() else weight.contiguous()  # Any other layout gets a slow kernel.
    return torch.ops.mkldnn._linear_pointwise(rows, dense, bias, "none", [], "")
