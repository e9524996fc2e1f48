"""Where a clip holds speech, from Silero VAD, whose weights ship in its package."""

import warnings
from functools import partial

import numpy as np
import torch

from earwitness.data.audio import SAMPLE_RATE

SHORTEST_PAUSE, SHORTEST_SPEECH = 0.25, 0.1
SURE, LIKELY = 0.9, 0.5
"""Probabilities of speech. Breaths and barks often pass the second, which is Silero's default, but seldom the first."""

Span = tuple[float, float]


class SpeechDetector:
    """Speech starts where its probability reaches `onset`, and lasts while it stays likely."""

    def __init__(self, onset: float = SURE, shortest_pause: float = SHORTEST_PAUSE) -> None:
        threads = torch.get_num_threads()
        import silero_vad

        torch.set_num_threads(threads)  # Importing it leaves the whole process with one thread.
        with warnings.catch_warnings(action="ignore"):  # Its weights are TorchScript, which torch has deprecated.
            model = silero_vad.load_silero_vad()
        self._timestamps = partial(
            silero_vad.get_speech_timestamps,
            model=model,
            sampling_rate=SAMPLE_RATE,
            threshold=onset,
            neg_threshold=LIKELY,
            min_speech_duration_ms=1000 * SHORTEST_SPEECH,
            min_silence_duration_ms=1000 * shortest_pause,
        )

    def __call__(self, waveform: np.ndarray) -> list[Span]:
        """The segments of speech in a 16 kHz waveform, in seconds."""
        segments = self._timestamps(torch.from_numpy(normalized(waveform)))
        return [(segment["start"] / SAMPLE_RATE, segment["end"] / SAMPLE_RATE) for segment in segments]


def normalized(waveform: np.ndarray) -> np.ndarray:
    """At one peak level, since models miss speech that was recorded faintly."""
    return waveform * (0.5 / max(float(np.abs(waveform).max()), 1e-4))


def excerpt(waveform: np.ndarray, span: Span, rate: int = SAMPLE_RATE) -> np.ndarray:
    return waveform[round(span[0] * rate) : round(span[1] * rate)]
