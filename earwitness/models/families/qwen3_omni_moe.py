"""Qwen3-Omni: 13 audio tokens a second, and a mixture of experts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from earwitness.models.family import Model
from earwitness.models.omni import Omni
from earwitness.models.prompt import Message, Prompt


class Qwen3Omni(Omni):
    transformers_class = "Qwen3OmniMoeThinkerForConditionalGeneration"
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

    def format_chat(self, messages: Sequence[Message]) -> list[int]:
        """Its template leaves out the reasoning of earlier replies."""
        return super().format_chat([_less_reasoning(turn) if turn.role == "assistant" else turn for turn in messages])

    def vllm_request(self, prompt: Prompt, waveforms: Sequence[np.ndarray]) -> dict[str, Any]:
        """vLLM pads a last part of a frame, which transformers drops, and could so make one token more."""
        hop = self.extractor.hop_length
        return super().vllm_request(prompt, [waveform[: self.frames(len(waveform)) * hop] for waveform in waveforms])


def _less_reasoning(reply: Message) -> Message:
    for index, part in reversed(list(enumerate(reply.parts))):
        if isinstance(part, str) and "</think>" in part:
            return Message(reply.role, (part.rpartition("</think>")[2].lstrip("\n"), *reply.parts[index + 1 :]))
    return reply


FAMILY = Qwen3Omni
