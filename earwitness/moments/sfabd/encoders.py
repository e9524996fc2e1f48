"""The masked proposal encoders. A convolution is divided by the valid cells that it saw, and the mask grows."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.moments.settings import SfabdSettings
from earwitness.products import convolve


class MaskedConvolution(nn.Module):
    scale: Tensor

    def __init__(self, width: int, kernel: int, padding: int, valid: Tensor, bias: bool) -> None:
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(width, width, kernel, padding=padding, bias=bias), nn.BatchNorm2d(width)
        seen = functional.conv2d(valid[None].float(), torch.ones(1, 1, kernel, kernel), padding=padding)[0].round()
        self.valid = seen > 0
        self.register_buffer("scale", torch.where(self.valid, 1 / seen, 0), persistent=False)

    def convolve(self, x: Tensor) -> Tensor:
        return convolve(self.convolution, x)


class MaskedResNet(nn.Module):
    """At 8 blocks, ResNet-18 with one width and no stride."""

    def __init__(self, settings: SfabdSettings, valid: Tensor) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for kernel in [settings.kernel] + [3] * (2 * settings.depth):
            layer = MaskedConvolution(settings.width, kernel, kernel // 2, valid, bias=False)
            nn.init.kaiming_normal_(layer.convolution.weight, mode="fan_out", nonlinearity="relu")
            self.layers.append(layer)
            valid = layer.valid

    def forward(self, x: Tensor) -> Tensor:
        def apply(layer: MaskedConvolution, x: Tensor) -> Tensor:
            return layer.norm(layer.convolve(x) * layer.scale)

        layers: list = list(self.layers)
        x = apply(layers[0], x).relu_()
        for first, second in zip(layers[1::2], layers[2::2], strict=True):
            x = apply(second, apply(first, x).relu_()).add_(x).relu_()
        return x


class MaskedConvNet(nn.Module):
    """MMN's: the first layer pads for all, so the map grows and then shrinks back."""

    def __init__(self, settings: SfabdSettings, valid: Tensor) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for padding in [settings.depth * (settings.kernel // 2)] + [0] * (settings.depth - 1):
            layer = MaskedConvolution(settings.width, settings.kernel, padding, valid, bias=True)
            self.layers.append(layer)
            valid = layer.valid

    def forward(self, x: Tensor) -> Tensor:
        layers: list = list(self.layers)
        for layer in layers:
            x = layer.norm(layer.convolve(x)).relu() * layer.scale
        return x
