"""A clip's speech and its pauses or, if nobody speaks, its sounds and the quiet between them."""

from collections.abc import Sequence

import numpy as np

from earwitness.data.audio import SAMPLE_RATE
from earwitness.tagger.catalog import Finding, Request
from earwitness.tagger.levels import FRAME_SECONDS, levels
from earwitness.tagger.speech import SHORTEST_PAUSE, Span, SpeechDetector

SHORTEST_SOUND = 0.04
INAUDIBLE_DB = -85


class Pauses:
    def __init__(self) -> None:
        self.speech = SpeechDetector()

    def __call__(self, requests: Sequence[Request]) -> list[Finding]:
        return [self._find(request.clip.load()) for request in requests]

    def _find(self, waveform: np.ndarray) -> Finding:
        speech = self.speech(waveform)
        return {"seconds": len(waveform) / SAMPLE_RATE, "speech": bool(speech), "spans": speech or sounding(waveform)}


def sounding(waveform: np.ndarray) -> list[Span]:
    """The spans of any sound, in seconds. Quiet is relative to the clip's own loud and faint parts."""
    decibels = levels(waveform)
    floor, peak = np.percentile(decibels, [5, 99])
    # Clear of a noise floor, if there is one; but a steady sound is all floor, and is no pause.
    threshold = max(peak - 35, min(floor + 8, peak - 10), INAUDIBLE_DB)
    edges = np.flatnonzero(np.diff(decibels > threshold, prepend=False, append=False)) * FRAME_SECONDS
    spans: list[Span] = []
    for start, end in edges.clip(max=len(waveform) / SAMPLE_RATE).round(2).reshape(-1, 2).tolist():
        if spans and start - spans[-1][1] < SHORTEST_PAUSE:
            start = spans.pop()[0]
        spans.append((start, end))
    return [(start, end) for start, end in spans if end - start >= SHORTEST_SOUND]
