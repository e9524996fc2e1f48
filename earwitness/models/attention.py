"""Our attention function for transformers. The caller of a decoder passes the pattern as `attend`.

Axes: queries are [1, heads, tokens, dim]; keys and values are [1, kv_heads, tokens, dim].
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from earwitness.errors import require
from earwitness.models.packing import Packed

NAME = "earwitness"

Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""From a layer's index, queries, keys, values and scale to an output shaped like the queries."""


class TreeAttention:
    """Attention over a packed batch that skips the blocks between its branches.

    Queries go in tiles. A tile needs its own keys and those of its first token's ancestors, so
    the cost of a token is bounded by its sequence's length, however many sequences are packed.
    """

    def __init__(self, packed: Packed, device: torch.device, tile: int | None = None) -> None:
        # Small tiles waste the least arithmetic; a GPU gains more from fewer kernel launches.
        self.tile = tile or (512 if device.type == "cuda" else 128)
        ends = torch.from_numpy(packed.ends).to(device)
        keys, self.masks = [], []
        for start in range(0, len(ends), self.tile):
            stop = min(start + self.tile, len(ends))
            seen = torch.from_numpy(np.flatnonzero(packed.ends[:stop] > start)).to(device)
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


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    attend: Any,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    require(sliding_window is None, "This model uses sliding-window attention, which is not supported.")
    query, key = query.to(value.dtype), key.to(value.dtype)  # Under autocast, norms return float32.
    return attend(module.layer_idx, query, key, value, scaling).transpose(1, 2), None


AttentionInterface.register(NAME, _attention)
