"""UVCOM's building blocks. Axes: S queries, L rows, T tokens, and the width last. `real` masks padding."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.moments.settings import UvcomSettings
from earwitness.products import Dropout, attention


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


def sine(x: Tensor, width: int) -> Tensor:
    """The sinusoidal encoding of positions from 0 to 1."""
    angles = 2 * math.pi * x[..., None] / 10_000 ** (torch.arange(0, width, 2, device=x.device) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def unit(x: Tensor) -> Tensor:
    return functional.normalize(x, dim=-1, eps=1e-9)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, real: Tensor | None, dropout: float) -> Tensor:
    """From [S, heads, places, width] to [S, places, heads x width]."""
    return attention(query, key, value, real, dropout).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    def __init__(self, settings: UvcomSettings) -> None:
        super().__init__()
        self.heads, self.dropout = settings.heads, Dropout(settings.dropout)
        # A key's bias would add the same to all of a query's scores, and so have no effect.
        self.key = nn.Linear(settings.width, settings.width, bias=False)
        self.query, self.value, self.out = (nn.Linear(settings.width, settings.width) for _ in range(3))
        for layer in (self.query, self.value, self.out):
            nn.init.zeros_(layer.bias)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, real: Tensor) -> Tensor:
        """Where one side is a few tokens, the other's projections are folded into it, and are never made."""
        few = query.shape[2] // self.heads if query.is_cpu else 0
        way = self._to_few if key.shape[1] < few else self._from_few if query.shape[1] < few else self._plain
        return self.dropout(way(query, key, value, real))

    def _plain(self, query: Tensor, key: Tensor, value: Tensor, real: Tensor) -> Tensor:
        query, key, value = (split_heads(x, self.heads) for x in (self.query(query), self.key(key), self.value(value)))
        return self.out(attend(query, key, value, real, self.dropout.p * self.training))

    def _to_few(self, query: Tensor, key: Tensor, value: Tensor, real: Tensor) -> Tensor:
        key, value = (split_heads(x, self.heads) for x in (self.key(key), self.value(value)))
        key = key * key.shape[3] ** -0.5
        scores = self._through(key, self.query.weight) @ query.mT + self._through(key, self.query.bias[:, None])
        scores = scores.unflatten(1, (self.heads, -1)).masked_fill(~real[:, None, :, None], -torch.inf)
        weights = self.dropout(scores.softmax(dim=2)).flatten(1, 2)
        return torch.baddbmm(self.out.bias, weights.mT, self._through(value, self.out.weight.T))

    def _from_few(self, query: Tensor, key: Tensor, value: Tensor, real: Tensor) -> Tensor:
        query = split_heads(self.query(query), self.heads)
        scores = self._through(query * query.shape[3] ** -0.5, self.key.weight) @ key.mT
        weights = self.dropout(scores.masked_fill(~real[:, None], -torch.inf).softmax(dim=2))
        read, total = (x.unflatten(1, (self.heads, -1)) for x in (weights @ value, weights.sum(dim=2, keepdim=True)))
        weight, bias = (x.unflatten(0, (self.heads, -1)) for x in (self.value.weight, self.value.bias))
        heads = torch.einsum("shtw,hdw->shtd", read, weight) + total * bias[:, None]
        return self.out(heads.transpose(1, 2).flatten(2))

    def _through(self, x: Tensor, weight: Tensor) -> Tensor:
        """From [S, heads, T, d], by each head's rows of [heads x d, width], to [S, heads x T, width]."""
        return torch.einsum("shtd,hdw->shtw", x, weight.unflatten(0, (self.heads, -1))).flatten(1, 2)


def feed_forward(settings: UvcomSettings) -> nn.Sequential:
    widen, narrow = nn.Linear(settings.width, settings.feed_forward), nn.Linear(settings.feed_forward, settings.width)
    return nn.Sequential(widen, nn.PReLU(), Dropout(settings.dropout), narrow, Dropout(settings.dropout))


def projection(inputs: int, settings: UvcomSettings, normalise: bool = True) -> nn.Sequential:
    width, dropout = settings.width, settings.input_dropout
    first = [nn.LayerNorm(inputs), Dropout(dropout)] if normalise else []
    return nn.Sequential(
        *first, nn.Linear(inputs, width), nn.ReLU(), nn.LayerNorm(width), Dropout(dropout), nn.Linear(width, width)
    )


class Layer(nn.Module):
    def __init__(self, settings: UvcomSettings) -> None:
        super().__init__()
        self.attention, self.feed_forward = Attention(settings), feed_forward(settings)
        self.first_norm, self.second_norm = nn.LayerNorm(settings.width), nn.LayerNorm(settings.width)


class FusionLayer(Layer):
    """A stream reads a fixed context."""

    def forward(self, x: Tensor, position: Tensor | float, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
        x = x + self.attention(x + position, keys, values, real)
        return self.second_norm(x + self.feed_forward(self.first_norm(x)))


class SelfLayer(Layer):
    def forward(self, x: Tensor, position: Tensor, real: Tensor) -> Tensor:
        placed = x + position
        x = self.first_norm(x + self.attention(placed, placed, x, real))
        return self.second_norm(x + self.feed_forward(x))
