"""A 3 x 3 convolution with a quarter of the products: Winograd's F(4, 3), which torch lacks in float32 on a CPU.

Axes: B items, C channels, N cells of a side, T tiles of 4 cells along it, and 6 points for each tile.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.cpu.linear import linear_each

CELLS_AT_ONCE = 4096
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
"""With infinity, where the polynomials are evaluated. These round less than whole numbers do."""


def suits(layer: nn.Conv2d, side: int) -> bool:
    """It must be a plain 3 x 3 layer. For narrower or larger maps, the transforms cost more than they save."""
    shape = layer.kernel_size, layer.padding, layer.stride, layer.dilation, layer.groups, layer.padding_mode
    plain = shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros") and layer.bias is None
    return plain and layer.in_channels >= 128 and side <= 64


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)` for square [B, C, N, N] maps."""
    channels, side = x.shape[1:3]
    into, of_weight, back = _transforms(side)
    kernels = functional.linear(of_weight, weight.flatten(2).flatten(0, 1)).view(36, -1, channels)
    tiles, results = len(into) // 6, []
    for some in x.split(max(1, CELLS_AT_ONCE // side**2)):
        cells = some.permute(2, 3, 0, 1).reshape(side, -1)
        points = into @ (into @ cells).view(6 * tiles, side, -1)  # [6 T, 6 T, B C]
        points = points.view(6, tiles, 6, -1).transpose(1, 2).reshape(36, -1, channels)
        products = linear_each(points, kernels).view(6, 6, tiles, -1).transpose(1, 2).reshape(6 * tiles, -1)
        cells = back @ (back @ products).view(side, 6 * tiles, -1)
        results.append(cells.view(side, side, len(some), -1).permute(2, 0, 1, 3))
    return torch.cat(results).permute(0, 3, 1, 2)


@cache
@torch.inference_mode(False)
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """[6 T, N] from cells to points, [36, 9] from a kernel to points, and [N, 6 T] from points to cells."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])

    tiles = -(-side // 4)
    into, back = np.zeros((6, tiles, 4 * tiles + 2)), np.zeros((4 * tiles, 6, tiles))
    for tile in range(tiles):
        into[:, tile, 4 * tile : 4 * tile + 6] = np.linalg.inv(powers(6)).T
        back[4 * tile : 4 * tile + 4, :, tile] = powers(4).T
    parts = into[..., 1 : side + 1].reshape(-1, side), np.kron(powers(3), powers(3)), back[:side].reshape(side, -1)
    into_points, of_weight, to_cells = (torch.tensor(part, dtype=torch.float32) for part in parts)
    return into_points, of_weight, to_cells
