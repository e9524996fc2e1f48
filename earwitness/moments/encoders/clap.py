"""LAION's CLAP, on a window that slides by one row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import ClapModel

from earwitness.models.clap import ClapEmbedder
from earwitness.moments.encoders import Encoder
from earwitness.moments.encoders.base import AudioEncoder, TextEncoder, load_tokenizer

CONTEXT_SECONDS = 0.5


class ClapAudio(AudioEncoder):
    chunks_at_once = 16

    def __init__(self, encoder: Encoder, device: str) -> None:
        super().__init__(encoder, device)
        self.clap = ClapEmbedder(encoder.model, device)
        self.rate = self.clap.extractor.sampling_rate
        self.chunk = int(np.ceil(self.row_seconds * self.rate - 1e-6))
        self.context = min(round(CONTEXT_SECONDS * self.rate), (self.clap.extractor.nb_max_samples - self.chunk) // 2)

    def frames(self, chunks: Sequence[np.ndarray]) -> list[tuple[np.ndarray, torch.Tensor]]:
        return [(np.zeros(1), embedding[None]) for embedding in self.clap.audio(chunks)]


class ClapText(TextEncoder):
    def load(self, encoder: Encoder) -> tuple[Any, Any]:
        tokenizer = load_tokenizer(encoder.model)
        return tokenizer, ClapModel.from_pretrained(encoder.model, dtype=torch.float32, use_kernels=False).text_model
