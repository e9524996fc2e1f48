"""MOSS-Audio's encoder: a convolutional stem and Whisper layers, over chunks of a log-mel spectrogram."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoderLayer

from earwitness.transfer import to_device

CHUNKS_AT_ONCE = 64
"""Bounds the stem's activations, which at the published size are 12 MB a chunk in bfloat16."""


class MossEncoder(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, channels = config["d_model"], config["downsample_hidden_size"]
        self.chunk_frames = 2 * config.get("n_window", 200)
        self.taps = config.get("deepstack_encoder_layer_indexes") or []
        self.conv1 = nn.Conv2d(1, channels, 3, stride=2, padding=1)
        self.conv2 = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.conv3 = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.stem_proj = nn.Linear(channels * math.ceil(config["num_mel_bins"] / 8), width)
        # Dropout stays at Whisper's default of 0, whatever the checkpoint says: sampler and learner must agree.
        shape = ("d_model", "encoder_attention_heads", "encoder_ffn_dim", "activation_function")
        whisper = WhisperConfig(**{key: config[key] for key in shape}, attn_implementation="sdpa")
        self.layers = nn.ModuleList(WhisperEncoderLayer(whisper) for _ in range(config["encoder_layers"]))
        self.layer_norm = nn.LayerNorm(width, eps=config.get("layer_norm_eps", 1e-5))
        resized = config["output_dim"] != width
        self.out_proj = nn.Linear(width, config["output_dim"], bias=False) if resized else nn.Identity()

    def forward(self, mels: Sequence[Tensor]) -> list[Tensor]:
        """From each clip's [bins, frames] to its [rows, 1 + taps, width]: the output, then tapped layers."""
        chunks, extents, owners = [], [], []
        for owner, mel in enumerate(mels):
            for chunk in mel.split(self.chunk_frames, dim=1):
                chunks.append(chunk)
                # The last of several chunks is padded with zeros to full length; a lone chunk is not.
                extents.append(min(mel.shape[1], self.chunk_frames))
                owners.append(owner)
        order = sorted(range(len(chunks)), key=extents.__getitem__)  # Like lengths together pad the least.
        encoded: dict[int, Tensor] = {}
        for start in range(0, len(order), CHUNKS_AT_ONCE):
            some = order[start : start + CHUNKS_AT_ONCE]
            rows = self._encode([chunks[i] for i in some], [extents[i] for i in some])
            encoded.update(zip(some, rows, strict=True))
        clips: list[list[Tensor]] = [[] for _ in mels]
        for index, owner in enumerate(owners):
            clips[owner].append(encoded[index])
        return [torch.cat(parts) for parts in clips]

    def _encode(self, chunks: list[Tensor], extents: list[int]) -> Sequence[Tensor]:
        weight = self.conv1.weight
        x = torch.stack([functional.pad(chunk, (0, max(extents) - chunk.shape[1])) for chunk in chunks])
        x = x[:, None].to(weight, memory_format=torch.channels_last)  # [chunks, 1, bins, frames]
        extent = to_device(np.array(extents), x.device)
        for conv in (self.conv1, self.conv2, self.conv3):
            x, extent = functional.gelu(conv(x)), (extent + 1) // 2
            if min(extents) < max(extents):
                # Past its extent a chunk must read zeros, as it would alone, whatever is batched with it.
                x = x * _shorter_than(extent, x.shape[3])[:, None, None]
        x = self.stem_proj(x.permute(0, 3, 1, 2).flatten(2))  # [chunks, rows, width]
        x = x + to_device(_sinusoids(*x.shape[1:]), x.device).to(x.dtype)
        lengths = [math.ceil(chunk.shape[1] / 8) for chunk in chunks]
        real = _shorter_than(to_device(np.array(lengths), x.device), x.shape[1])
        tapped = []
        for index, layer in enumerate(self.layers):
            x = layer(x, real[:, None, None])
            if index in self.taps:
                tapped.append(x)
        outputs = torch.stack([self.layer_norm(x), *tapped], dim=2)
        rows = torch.cat([chunk[:length] for chunk, length in zip(outputs, lengths, strict=True)])
        return self.out_proj(rows).split(lengths)


def _shorter_than(lengths: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def _sinusoids(rows: int, width: int) -> Tensor:
    rates = torch.exp(-math.log(10_000) / (width // 2 - 1) * torch.arange(width // 2))
    angles = torch.arange(rows)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)
