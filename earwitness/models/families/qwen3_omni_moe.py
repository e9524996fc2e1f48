"""Qwen3-Omni: 13 audio tokens a second, and a mixture of experts."""

import math
from typing import Any

import numpy as np

from earwitness.models.family import Model
from earwitness.models.omni import Omni
from earwitness.models.prompt import Prompt


class Qwen3Omni(Omni):
    thinker_class = "Qwen3OmniMoeThinkerForConditionalGeneration"
    system = None
    takes_adapters = False  # Its experts are fused tensors, not the projections that our adapters name.

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.audio_start, self.audio_id, self.audio_end = self.encode_controls(
            "<|audio_start|><|audio_pad|><|audio_end|>"
        )

    def frames(self, samples: int) -> int:
        return samples // self.extractor.hop_length

    def rows(self, frames: int) -> int:
        chunk = 2 * self.thinker_config.audio_config.n_window
        chunks, rest = divmod(frames, chunk)
        return chunks * math.ceil(chunk / 8) + math.ceil(rest / 8)

    def mel(self, waveform: np.ndarray) -> np.ndarray:
        return self.extract(waveform, padding=True, truncation=False)

    def vllm_request(self, prompt: Prompt) -> dict[str, Any]:
        """vLLM pads a last part of a frame, which transformers drops, and could so make one token more."""
        request, whole = super().vllm_request(prompt), self.frames(prompt.clip.samples)
        request["multi_modal_data"]["audio"] = request["multi_modal_data"]["audio"][: whole * self.extractor.hop_length]
        return request


FAMILY = Qwen3Omni
