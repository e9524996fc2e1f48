"""How well captions match a whole clip, from CLAP."""

import math
from collections.abc import Sequence

import numpy as np
import soxr
from torch.nn.functional import normalize

from earwitness.audio import SAMPLE_RATE
from earwitness.models.clap import ClapEmbedder
from earwitness.tagger.catalog import Finding


class Clap:
    def __init__(self, model: str, device: str) -> None:
        self.clap = ClapEmbedder(model, device)

    def __call__(self, waveforms: Sequence[np.ndarray], captions: Sequence[tuple[str, ...]]) -> list[Finding]:
        windows = [self._windows(waveform) for waveform in waveforms]
        clips = self.clap.audio([window for own in windows for window in own]).split([len(own) for own in windows])
        findings = []
        for clip, own in zip(clips, captions, strict=True):
            similarity = self.clap.text(own) @ normalize(clip.mean(dim=0), dim=0)
            findings.append({"similarity": dict(zip(own, similarity.tolist(), strict=True))})
        return findings

    def _windows(self, waveform: np.ndarray) -> list[np.ndarray]:
        resampled = soxr.resample(waveform, SAMPLE_RATE, self.clap.extractor.sampling_rate)
        return np.array_split(resampled, math.ceil(len(resampled) / self.clap.extractor.nb_max_samples))
