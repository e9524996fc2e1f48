"""Running layers on a few items of a batch at a time, so that their activations stay in the cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

ROWS_A_TILE = 1200


def in_tiles(function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> Sequence[Tensor]:
    size = max(1, ROWS_A_TILE // inputs[0].shape[1])
    tiles = [function(*tile) for tile in zip(*(x.split(size) for x in inputs), strict=True)]
    return [torch.cat(parts) for parts in zip(*tiles, strict=True)]
