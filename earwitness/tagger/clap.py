"""How well captions match a whole clip, from CLAP."""

import math
from collections.abc import Sequence

import numpy as np
from torch.nn.functional import normalize

from earwitness.data.audio import Clip
from earwitness.models.clap import ClapEmbedder
from earwitness.tagger.catalog import Finding, Request


class Clap:
    def __init__(self, model: str, device: str, revision: str | None = None) -> None:
        self.clap = ClapEmbedder(model, device, revision)

    def __call__(self, requests: Sequence[Request]) -> list[Finding]:
        windows = [self._windows(request.clip) for request in requests]
        clips = self.clap.audio([window for own in windows for window in own]).split([len(own) for own in windows])
        findings = []
        for clip, request in zip(clips, requests, strict=True):
            similarity = self.clap.text(request.captions) @ normalize(clip.mean(dim=0), dim=0)
            findings.append({"similarity": dict(zip(request.captions, similarity.tolist(), strict=True))})
        return findings

    def _windows(self, clip: Clip) -> list[np.ndarray]:
        waveform = clip.load(self.clap.extractor.sampling_rate)
        return np.array_split(waveform, math.ceil(len(waveform) / self.clap.extractor.nb_max_samples))
