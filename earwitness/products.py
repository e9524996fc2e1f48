"""Layers for any device, and the one way into `earwitness.cpu`: on a CPU each takes a quicker kernel than torch's."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.cpu import dropout, tiles, winograd
from earwitness.cpu.linear import linear as cpu_linear


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.compiler.is_compiling() or not x.is_cpu:
        return functional.linear(x, weight, bias)
    return cpu_linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def quicken(model: nn.Module) -> None:
    """Turn each of its `nn.Linear` layers into our `Linear`, in place."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear


def convolve(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """`layer(x)`, for square [items, channels, side, side] maps."""
    return winograd.convolve(x, layer.weight) if x.is_cpu and winograd.suits(layer, x.shape[2]) else layer(x)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout.dropout(x, self.p) if x.is_cpu and self.training and self.p else super().forward(x)


def attention(query: Tensor, key: Tensor, value: Tensor, real: Tensor | None, dropout_share: float) -> Tensor:
    """Attention over [items, heads, places, width], where the [items, places] mask `real` is false for padding."""
    mask = None if real is None else real[:, None, None]
    if query.is_cpu and dropout_share and mask is not None:
        return dropout.attention(query, key, value, mask, dropout_share)
    return functional.scaled_dot_product_attention(query, key, value, mask, dropout_share)


def in_tiles(function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> Sequence[Tensor]:
    """`function(*inputs)`, for [items, rows, ...] inputs whose items it treats one by one."""
    return tiles.in_tiles(function, *inputs) if inputs[0].is_cpu else function(*inputs)
