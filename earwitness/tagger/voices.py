"""How alike the voices in a clip's speech segments are, from SpeechBrain's ECAPA-TDNN."""

from collections.abc import Sequence

import numpy as np
import torch
from speechbrain.inference.classifiers import EncoderClassifier

from earwitness.tagger.catalog import Finding
from earwitness.tagger.pauses import Span, excerpt, sounding
from earwitness.tagger.vetting import vetted_speechbrain

SHORTEST_PAUSE, SHORTEST_SEGMENT, MOST_SEGMENTS = 0.5, 0.4, 8


class Voices:
    def __init__(self, model: str, device: str) -> None:
        self.encoder = EncoderClassifier.from_hparams(
            str(vetted_speechbrain(model)), run_opts={"device": "cuda:0" if device == "cuda" else device}
        )

    def __call__(self, waveforms: Sequence[np.ndarray], captions: Sequence[tuple[str, ...]]) -> list[Finding]:
        return [self._compare(waveform) for waveform in waveforms]

    @torch.inference_mode()
    def _compare(self, waveform: np.ndarray) -> Finding:
        segments = _segments(waveform)
        if len(segments) < 2:
            return {"segments": segments, "similarity": []}
        # One by one, since ECAPA's convolutions would read a batch's padding.
        voices = [self.encoder.encode_batch(torch.from_numpy(excerpt(waveform, span)))[0] for span in segments]
        unit = torch.nn.functional.normalize(torch.cat(voices))
        return {"segments": segments, "similarity": (unit @ unit.T).tolist()}


def _segments(waveform: np.ndarray) -> list[Span]:
    """If there are too many, only the longest pauses divide them."""
    spans = [(start, end) for start, end in sounding(waveform, SHORTEST_PAUSE) if end - start >= SHORTEST_SEGMENT]
    while len(spans) > MOST_SEGMENTS:
        index = min(range(len(spans) - 1), key=lambda n: spans[n + 1][0] - spans[n][1])
        spans[index : index + 2] = [(spans[index][0], spans[index + 1][1])]
    return spans
