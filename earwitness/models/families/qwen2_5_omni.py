"""Qwen2.5-Omni: 25 audio tokens a second."""

import math

import numpy as np

from earwitness.models.family import Model
from earwitness.models.omni import Omni


class Qwen25Omni(Omni):
    transformers_class = "Qwen2_5OmniThinkerForConditionalGeneration"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.audio_start, self.audio_id, self.audio_end = self.encode_controls("<|audio_bos|><|AUDIO|><|audio_eos|>")
        self.longest_seconds = self.extractor.chunk_length
        self.window_samples = 2 * self.thinker_config.audio_config.n_window * self.extractor.hop_length

    def frames(self, samples: int) -> int:
        return math.ceil(samples / self.extractor.hop_length)

    def rows(self, frames: int) -> int:
        return (frames + 1) // 4

    def mel(self, waveform: np.ndarray) -> np.ndarray:
        # The processor pads every clip to 300 s. Zeros past one more window change no frame that is kept.
        length = min(len(waveform) + 2 * self.extractor.n_fft, self.extractor.n_samples)
        return self.extract(waveform, max_length=length)[:, : self.frames(len(waveform))]


FAMILY = Qwen25Omni
