"""M2D-CLAP, the paper's encoder, from the checkpoint that the user supplies."""

import argparse
import math
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel
from transformers.audio_utils import mel_filter_bank

from earwitness.moments.encoders import Encoder
from earwitness.moments.encoders.base import AudioEncoder, TextEncoder, load_text_model, load_tokenizer

HOP, FFT, BANDS, PATCH, HEAD = 160, 400, 80, 16, 64
CHUNK_FRAMES = {38: 608, 62: 1001}
"""By the steps in a chunk: the checkpoints of 2024 and of 2025."""
TEXT_PREFIX = "text_encoder.text_encoder."
_RENAMED = {
    "attn.qkv.weight": "self_attn.in_proj_weight",
    "attn.qkv.bias": "self_attn.in_proj_bias",
    "attn.proj.": "self_attn.out_proj.",
    "mlp.fc": "linear",
    "patch_embed.proj.": "patch_embed.",
}


class Vit(nn.Module):
    """timm's ViT, in torch's own layers, sized by its weights."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        _, places, width = weights["pos_embed"].shape
        self.cls_token, self.pos_embed = (
            nn.Parameter(torch.empty(1, 1, width)),
            nn.Parameter(torch.empty(1, places, width)),
        )
        self.patch_embed = nn.Conv2d(1, width, PATCH, PATCH)
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, width // HEAD, 4 * width, 0, "gelu", 1e-6, batch_first=True, norm_first=True
                )
                for name in weights
                if name.startswith("blocks.") and name.endswith("norm1.weight")
            )
        )
        self.norm = nn.LayerNorm(width, 1e-6)
        own = self.state_dict()
        renamed = {_renamed(name): tensor for name, tensor in weights.items()}
        self.load_state_dict({name: renamed[name] for name in own})

    def forward(self, mel: Tensor) -> Tensor:
        """From [80, frames] to [steps, 5 x width]: each step's five bands, the lowest first."""
        patches = self.patch_embed(mel[None, None])[0].permute(1, 2, 0)  # [bands, steps, width]
        bands, steps, width = patches.shape
        patches = patches + self.pos_embed[0, 1:].view(bands, -1, width)[:, :steps]
        tokens = torch.cat([self.cls_token[0] + self.pos_embed[0, :1], patches.flatten(0, 1)])
        return self.norm(self.blocks(tokens[None]))[0, 1:].view(bands, steps, width).transpose(0, 1).flatten(1)


class M2dAudio(AudioEncoder):
    rate, context = 16_000, FFT // 2

    def __init__(self, encoder: Encoder, device: str) -> None:
        super().__init__(encoder, device)
        stored = read_checkpoint(encoder.model)
        weights = {
            name.removeprefix("backbone."): t for name, t in stored.items() if name.startswith("backbone.")
        } or stored
        try:
            self.vit = Vit(weights).to(device).eval()
            self.chunk = HOP * CHUNK_FRAMES[(self.vit.pos_embed.shape[1] - 1) * PATCH // BANDS]
        except (KeyError, RuntimeError) as error:
            raise ValueError(f"{encoder.model} is not an M2D-CLAP checkpoint of 2024 or 2025: {error!r}") from error
        statistics = weights.get("norm_stats", stored.get("norm_stats"))
        self.mean, self.std = map(float, (-7.1, 4.2) if statistics is None else statistics.flatten())
        filters = mel_filter_bank(FFT // 2 + 1, BANDS, 50, 8000, self.rate, norm="slaney", mel_scale="slaney")
        self.filters = torch.from_numpy(filters).T.float().to(device)

    def frames(self, chunks: Sequence[np.ndarray]) -> list[tuple[np.ndarray, Tensor]]:
        (chunk,) = chunks
        count, window = math.ceil((len(chunk) - FFT) / HOP), torch.hann_window(FFT, device=self.device)
        # With half a window of context on either side, this is the centred transform of the whole recording.
        spectrum = torch.stft(
            torch.from_numpy(chunk).to(self.device), FFT, HOP, window=window, center=False, return_complex=True
        )
        mel = ((self.filters @ spectrum[:, :count].abs().square() + 1.1920929e-7).log() - self.mean) / self.std
        features = self.vit(functional.pad(mel, (0, -count % PATCH))[:, : self.chunk // HOP])
        return [(np.arange(len(features)) * PATCH * HOP, features)]


class M2dText(TextEncoder):
    """The 2025 checkpoint holds its own BERT. The 2024 one goes with GTE."""

    def load(self, encoder: Encoder) -> tuple[Any, Any]:
        stored = read_checkpoint(encoder.model)
        weights = {name.removeprefix(TEXT_PREFIX): t for name, t in stored.items() if name.startswith(TEXT_PREFIX)}
        name = encoder.text_model or ("google-bert/bert-base-uncased" if weights else "thenlper/gte-base")
        if not weights:
            return load_text_model(name)
        model = AutoModel.from_config(
            AutoConfig.from_pretrained(name, trust_remote_code=False), add_pooling_layer=False, trust_remote_code=False
        )
        if missing := model.load_state_dict(weights, strict=False).missing_keys:
            raise ValueError(f"{encoder.model} lacks the text weights {missing[:3]}")
        return load_tokenizer(name), model


def read_checkpoint(path: str) -> dict[str, Tensor]:
    """Weights only, so that the file cannot run code."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or holds more than weights and settings") from error
    return stored.get("model", stored)


def _renamed(name: str) -> str:
    for theirs, ours in _RENAMED.items():
        name = name.replace(theirs, ours)
    return name
