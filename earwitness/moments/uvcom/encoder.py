"""UVCOM's encoder: early fusion, EM attention, a random walk between rows and text, and a global token."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.moments.settings import UvcomSettings
from earwitness.moments.uvcom.layers import FusionLayer, SelfLayer, unit
from earwitness.products import in_tiles

EM_ROUNDS, EM_VARIANCE = 5, 1.2**2
WALK_WEIGHT, WALK_SHARPNESS = 0.5, 5


@dataclass(frozen=True)
class Encoded:
    text: Tensor  # [S, T, width], fused with the audio.
    local: Tensor  # [S, L, width], after the walk.
    memory: Tensor  # [S, L, width]
    summary: Tensor  # [S, width], the global token.


def em_centres(centres: Tensor, x: Tensor, real: Tensor) -> Tensor:
    """Between unit vectors, a Gaussian's exponent is the cosine over the variance, plus a constant."""
    directions = unit(x).mT
    for _ in range(EM_ROUNDS):
        shares = (unit(centres) @ directions / EM_VARIANCE).softmax(dim=1) * real[:, None]
        centres = shares @ x / (shares.sum(dim=2, keepdim=True) + 1e-9)
    return centres


def random_walk(x: Tensor, centres: Tensor, real: Tensor) -> Tensor:
    """The limit of a walk between rows and text centres. Its matrix has the centres' rank, so the solve is tiny."""
    with torch.autocast(x.device.type, enabled=False):
        x, centres = x.float(), centres.float()
        affinity = (WALK_SHARPNESS * unit(centres) @ unit(x).mT).softmax(dim=1) * real[:, None]
        to_rows = affinity / (affinity.sum(dim=2, keepdim=True) + 1e-9)
        start = x + WALK_WEIGHT * affinity.mT @ centres
        system = torch.eye(centres.shape[1], device=x.device) - WALK_WEIGHT**2 * to_rows @ affinity.mT
        returned = torch.linalg.solve_ex(system, to_rows @ start).result
        return (1 - WALK_WEIGHT) * (start + affinity.mT @ (WALK_WEIGHT**2 * returned))


class Encoder(nn.Module):
    def __init__(self, settings: UvcomSettings) -> None:
        super().__init__()
        width, depth = settings.width, range(settings.encoder_layers)
        self.audio_fusion = nn.ModuleList(FusionLayer(settings) for _ in depth)
        self.text_fusion = nn.ModuleList(FusionLayer(settings) for _ in depth)
        self.audio_centres = nn.Parameter(torch.empty(settings.audio_centres, width))
        self.text_centres = nn.Parameter(torch.empty(settings.text_centres, width))
        self.narrow, self.convolution, self.widen = (
            nn.Linear(width, width),
            nn.Conv1d(width, width, 3, padding=1),
            nn.Linear(width, width),
        )
        self.summary_position = nn.Parameter(torch.randn(width))
        self.layers = nn.ModuleList(SelfLayer(settings) for _ in depth)

    def forward(self, audio: Tensor, position: Tensor, rows: Tensor, text: Tensor, tokens: Tensor) -> Encoded:
        """`rows` and `tokens` mark what is not padding."""
        return Encoded(*in_tiles(self._encode, audio, position, rows, text, tokens))

    def _encode(self, audio: Tensor, position: Tensor, rows: Tensor, text: Tensor, tokens: Tensor) -> list[Tensor]:
        fused_audio, fused_text, placed = audio, text, audio + position
        for audio_layer, text_layer in zip(self.audio_fusion, self.text_fusion, strict=True):
            fused_audio = audio_layer(fused_audio, position, text, text, tokens)
            fused_text = text_layer(fused_text, 0.0, placed, audio, rows)
        audio_centres = em_centres(self.audio_centres, fused_audio, rows)
        text_centres = em_centres(self.text_centres, fused_text, tokens)

        nearby = self.widen(self.convolution((self.narrow(fused_audio) * rows[..., None]).mT).mT)
        local = fused_audio + random_walk(fused_audio + nearby, text_centres, rows)

        closest = (unit(audio_centres) @ unit(text_centres).mT).mean(dim=2).argmax(dim=1)
        x = torch.cat([audio_centres.take_along_dim(closest[:, None, None], dim=1), local], dim=1)
        position = torch.cat([self.summary_position.expand(len(x), 1, -1), position], dim=1)
        for layer in self.layers:
            x = layer(x, position, functional.pad(rows, (1, 0), value=True))
        return [fused_text, local, x[:, 1:], x[:, 0]]
