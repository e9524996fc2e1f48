"""Whisper's encoder: small and quick, for demonstrations, tests and benchmarks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import gelu
from transformers import WhisperFeatureExtractor, WhisperModel

from earwitness.moments.encoders import Encoder
from earwitness.moments.encoders.base import AudioEncoder
from earwitness.products import quicken

FRAME = 320


class WhisperAudio(AudioEncoder):
    """Chunks of 5 s, not 30: attention costs far less, and a row says more of its own moment."""

    rate, chunk, chunks_at_once = 16_000, 80_000, 4

    def __init__(self, encoder: Encoder, device: str) -> None:
        super().__init__(encoder, device)
        self.extractor = WhisperFeatureExtractor.from_pretrained(encoder.model)
        whole = WhisperModel.from_pretrained(encoder.model, dtype=torch.float32, use_kernels=False)
        self.model = whole.encoder.to(device).eval()
        quicken(self.model)

    def frames(self, chunks: Sequence[np.ndarray]) -> list[tuple[np.ndarray, torch.Tensor]]:
        mels = self.extractor(list(chunks), sampling_rate=self.rate, max_length=self.chunk, return_tensors="pt")
        # The encoder's own forward pass takes only 30 s.
        x = gelu(self.model.conv2(gelu(self.model.conv1(mels.input_features.to(self.device))))).transpose(1, 2)
        x = x + self.model.embed_positions.weight[: x.shape[1]]
        for layer in self.model.layers:
            x = layer(x, None)
        starts = [np.arange(0, len(chunk), FRAME) for chunk in chunks]
        return [(own, features[: len(own)]) for own, features in zip(starts, self.model.layer_norm(x), strict=True)]
