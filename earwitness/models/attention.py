"""Our attention function for transformers. The caller of a decoder passes the pattern as `attend`.

A compiled layer passes a `tree_mask` instead, since all layers share one graph and so cannot tell their index.

Axes: queries are [1, heads, tokens, dim]; keys and values are [1, kv_heads, tokens, dim].
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers import AttentionInterface

from earwitness.errors import require
from earwitness.models.packing import Packed
from earwitness.models.sizes import attention_tile
from earwitness.transfer import to_device

NAME = "earwitness"
BLOCK = 128
"""Tokens along each side of FlexAttention's blocks."""

Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""From a layer's index, queries, keys, values and scale to an output shaped like the queries."""


class TreeAttention:
    """Attention over a packed batch that skips the blocks between its branches.

    Queries go in tiles. A tile needs its own keys and those of its first token's ancestors, so
    the cost of a token is bounded by its sequence's length, however many sequences are packed.
    """

    def __init__(self, packed: Packed, device: torch.device, tile: int | None = None) -> None:
        self.tile = tile or attention_tile(device.type == "cuda")
        ends = to_device(packed.ends, device)
        keys, self.masks = [], []
        for start in range(0, len(ends), self.tile):
            stop = min(start + self.tile, len(ends))
            seen = to_device(np.flatnonzero(packed.ends[:stop] > start), device)
            queries = torch.arange(start, stop, device=device)[:, None]
            self.masks.append((seen <= queries) & (queries < ends[seen]))
            keys.append(seen)
        self.keys, self.sizes = torch.cat(keys), [len(seen) for seen in keys]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if query.is_cuda:
            # CUDA's fused kernel for masked attention takes only as many key heads as query heads.
            key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
        keys, values = (x.index_select(2, self.keys).split(self.sizes, dim=2) for x in (key, value))
        tiles = zip(query.split(self.tile, dim=2), keys, values, self.masks, strict=True)
        grouped = query.shape[1] != key.shape[1]
        attention = functional.scaled_dot_product_attention
        return torch.cat([attention(*tile, scale=scale, enable_gqa=grouped) for tile in tiles], dim=2)


def block_mask(ends: np.ndarray, device: torch.device) -> BlockMask:
    """FlexAttention's mask for a packed batch of whole blocks. The host sorts the blocks, from their `ends` alone."""
    by_block = ends.reshape(-1, BLOCK)
    keys = np.arange(len(by_block))
    queries = keys[:, None]
    full = (keys < queries) & (by_block.min(axis=1) >= (queries + 1) * BLOCK)
    partial = (keys <= queries) & (by_block.max(axis=1) > queries * BLOCK) & ~full
    counts_and_places = [
        to_device(array.astype(np.int32)[None, None], device)
        for blocks in (partial, full)
        for array in (blocks.sum(axis=1), np.argsort(~blocks, axis=1, kind="stable"))
    ]
    own_ends = to_device(ends, device)

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < own_ends[key])

    return BlockMask.from_kv_blocks(*counts_and_places, BLOCK_SIZE=BLOCK, mask_mod=sees)  # type: ignore[misc,arg-type]


def dense_mask(ends: np.ndarray, device: torch.device) -> Tensor:
    """The same as [tokens, tokens], for a CPU, where FlexAttention has no backward pass."""
    places = np.arange(len(ends))
    return to_device((places <= places[:, None]) & (places[:, None] < ends), device)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    attend: Any = None,
    tree_mask: BlockMask | Tensor | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    require(sliding_window is None, "This model uses sliding-window attention, which is not supported.")
    query, key = query.to(value.dtype), key.to(value.dtype)  # Under autocast, norms return float32.
    if isinstance(tree_mask, BlockMask):
        output: Any = flex_attention(query, key, value, block_mask=tree_mask, scale=scaling, enable_gqa=True)
    elif tree_mask is not None:
        output = functional.scaled_dot_product_attention(query, key, value, tree_mask, scale=scaling, enable_gqa=True)
    else:
        output = attend(module.layer_idx, query, key, value, scaling)
    return output.transpose(1, 2), None


AttentionInterface.register(NAME, _attention)
