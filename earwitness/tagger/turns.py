"""Who speaks when, from a pyannote pipeline."""

import os
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from earwitness.data.audio import SAMPLE_RATE
from earwitness.tagger.catalog import Finding, Request
from earwitness.tagger.vetting import vetted_pyannote


class Turns:
    def __init__(self, model: str, device: str, revision: str | None = None) -> None:
        os.environ["PYANNOTE_METRICS_ENABLED"] = "0"
        # It warns that its file reader needs FFmpeg, but we hand it waveforms.
        with warnings.catch_warnings(action="ignore"):
            from pyannote.audio import Pipeline

        self.pipeline = Pipeline.from_pretrained(vetted_pyannote(model, revision)).to(torch.device(device))

    def __call__(self, requests: Sequence[Request]) -> list[Finding]:
        return [{"turns": self._turns(request.clip.load())} for request in requests]

    def _turns(self, waveform: np.ndarray) -> list[tuple[int, float, float]]:
        """(speaker, start, end), with speakers numbered from 1 as they appear. A turn lasts until another speaks."""
        output = self.pipeline({"waveform": torch.from_numpy(waveform)[None], "sample_rate": SAMPLE_RATE})
        seconds = len(waveform) / SAMPLE_RATE
        numbers: dict[str, int] = {}
        turns: list[tuple[int, float, float]] = []
        for segment, _, label in output.exclusive_speaker_diarization.itertracks(yield_label=True):
            if segment.start < seconds:  # pyannote pads a short clip to its window.
                speaker = numbers.setdefault(label, len(numbers) + 1)
                start = turns.pop()[1] if turns and turns[-1][0] == speaker else max(0.0, float(segment.start))
                turns.append((speaker, start, min(float(segment.end), seconds)))
        return turns
