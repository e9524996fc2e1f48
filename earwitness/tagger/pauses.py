"""Where a clip has sound and where it is quiet, from librosa's frame energy."""

from collections.abc import Sequence

import librosa
import numpy as np

from earwitness.audio import SAMPLE_RATE
from earwitness.tagger.catalog import Finding

HOP = 160
FRAME_SECONDS = HOP / SAMPLE_RATE
SHORTEST_PAUSE, SHORTEST_SOUND = 0.25, 0.04
INAUDIBLE_DB = -85

Span = tuple[float, float]


class Pauses:
    def __init__(self, model: str = "", device: str = "cpu") -> None:
        """It has no weights."""

    def __call__(self, waveforms: Sequence[np.ndarray], captions: Sequence[tuple[str, ...]]) -> list[Finding]:
        return [{"seconds": len(waveform) / SAMPLE_RATE, "spans": sounding(waveform)} for waveform in waveforms]


def levels(waveform: np.ndarray) -> np.ndarray:
    """Decibels below full scale, every 10 ms."""
    rms = librosa.feature.rms(y=waveform - waveform.mean(), frame_length=400, hop_length=HOP)[0]
    return 20 * np.log10(np.maximum(rms, 1e-6))


def sounding(waveform: np.ndarray, shortest_pause: float = SHORTEST_PAUSE) -> list[Span]:
    """The stretches between pauses, in seconds. Quiet is relative to the clip's own loud and faint parts."""
    decibels = levels(waveform)
    floor, peak = np.percentile(decibels, [5, 99])
    # Clear of a noise floor, if there is one; but a steady sound is all floor, and is no pause.
    threshold = max(peak - 35, min(floor + 8, peak - 10), INAUDIBLE_DB)
    edges = np.flatnonzero(np.diff(decibels > threshold, prepend=False, append=False)) * FRAME_SECONDS
    spans: list[Span] = []
    for start, end in edges.clip(max=len(waveform) / SAMPLE_RATE).round(2).reshape(-1, 2).tolist():
        if spans and start - spans[-1][1] < shortest_pause:
            start = spans.pop()[0]
        spans.append((start, end))
    return [(start, end) for start, end in spans if end - start >= SHORTEST_SOUND]


def excerpt(waveform: np.ndarray, span: Span) -> np.ndarray:
    return waveform[round(span[0] * SAMPLE_RATE) : round(span[1] * SAMPLE_RATE)]
