"""How well captions match a clip, from LAION's CLAP through transformers."""

import math
from collections.abc import Sequence

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoTokenizer, ClapFeatureExtractor, ClapModel

from earwitness.audio import SAMPLE_RATE
from earwitness.tagger.catalog import Finding

WINDOWS_AT_ONCE = 16


class Clap:
    def __init__(self, model: str, device: str) -> None:
        self.model = ClapModel.from_pretrained(model, dtype=torch.float32).to(device)
        self.extractor, self.tokenizer = (
            ClapFeatureExtractor.from_pretrained(model),
            AutoTokenizer.from_pretrained(model),
        )

    @torch.inference_mode()
    def __call__(self, waveforms: Sequence[np.ndarray], captions: Sequence[tuple[str, ...]]) -> list[Finding]:
        windows = [self._windows(waveform) for waveform in waveforms]
        clips = self.embed_audio([window for own in windows for window in own]).split([len(own) for own in windows])
        findings = []
        for clip, own in zip(clips, captions, strict=True):
            inputs = self.tokenizer(
                list(own), padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
            )
            texts = normalize(self.model.get_text_features(**inputs.to(self.model.device)).pooler_output)
            similarity = texts @ normalize(clip.mean(dim=0), dim=0)
            findings.append({"similarity": dict(zip(own, similarity.tolist(), strict=True))})
        return findings

    def embed_audio(self, windows: Sequence[np.ndarray]) -> Tensor:
        """[windows, width] of unit length, for windows of at most 10 s at CLAP's own rate."""
        embeddings = []
        for start in range(0, len(windows), WINDOWS_AT_ONCE):
            some = list(windows[start : start + WINDOWS_AT_ONCE])
            inputs = self.extractor(some, sampling_rate=self.extractor.sampling_rate, return_tensors="pt")
            features = inputs.input_features.to(self.model.device, torch.float32)
            # For a fused model, the extractor would mark one window of the batch as long, at random.
            short = torch.zeros(len(some), 1, dtype=torch.bool, device=self.model.device)
            embeddings.append(self.model.get_audio_features(features, short).pooler_output)
        return normalize(torch.cat(embeddings))

    def _windows(self, waveform: np.ndarray) -> list[np.ndarray]:
        """The whole clip. Given more than 10 s, the extractor would keep a random part."""
        resampled = soxr.resample(waveform, SAMPLE_RATE, self.extractor.sampling_rate)
        return np.array_split(resampled, math.ceil(len(resampled) / self.extractor.nb_max_samples))
