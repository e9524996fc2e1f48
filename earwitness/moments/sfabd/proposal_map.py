"""From rows to clips, and from clips to the sparse map in which cell (i, j) stands for clips i to j."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def valid_cells(clips: int, diagonals: Sequence[int]) -> Tensor:
    """[clips, clips]. Each level doubles the stride of both its offsets and its starts."""
    valid, offset = torch.zeros(clips, clips, dtype=torch.bool), -1
    for level, count in enumerate(diagonals):
        for _ in range(count):
            offset += 2**level
            valid.diagonal(offset)[:: 2**level] = True
    return valid


def aggregation(lengths: Tensor, bins: int, rows: int) -> Tensor:
    """[items, bins, rows] weights that average each item's rows into bins, or repeat them if they are fewer."""
    steps = torch.arange(bins + 1, device=lengths.device, dtype=torch.float64)
    edges = (steps * lengths[:, None] / bins).round().minimum(lengths[:, None] - 1)[..., None]
    places = torch.arange(rows, device=lengths.device)
    inside = (edges[:, :-1] <= places) & (places < edges[:, 1:].maximum(edges[:, :-1] + 1))
    return inside / inside.sum(dim=2, keepdim=True)


class ProposalMap(nn.Module):
    valid: Tensor
    cells: Tensor
    """[P, 2] The first clip of each proposal, and one past its last."""
    places: Tensor
    halves: Tensor

    def __init__(self, clips: int, diagonals: Sequence[int]) -> None:
        super().__init__()
        valid = valid_cells(clips, diagonals)
        first, last = valid.nonzero().T
        level = (last - first + 1).double().log2().floor().long()
        self.levels = int(level.max())
        buffers = {
            "valid": valid,
            "cells": torch.stack([first, last + 1], dim=1),
            "places": first * clips + last,
            "halves": level * clips + torch.stack([first, last + 1 - 2**level]),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, clips: Tensor) -> Tensor:
        """From [items, N, C] to [items, C, N, N]. An interval's maximum is that of two runs of 2^k clips in it."""
        runs = [clips]
        for level in range(self.levels):
            runs.append(runs[-1].maximum(runs[-1].roll(-(2**level), dims=1)))
        table, (items, size, width) = torch.cat(runs, dim=1), clips.shape
        peaks = table.index_select(1, self.halves[0]).maximum(table.index_select(1, self.halves[1]))
        grid = clips.new_zeros(items, size * size, width).index_copy(1, self.places, peaks)
        return grid.view(items, size, size, width).permute(0, 3, 1, 2)

    def gather(self, grid: Tensor) -> Tensor:
        """From [items, C, N, N] to the valid cells, [items, P, C]."""
        return grid.permute(0, 2, 3, 1).flatten(1, 2).index_select(1, self.places)
