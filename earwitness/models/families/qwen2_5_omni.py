"""Qwen2.5-Omni: 25 audio tokens a second."""

from earwitness.models.family import Model
from earwitness.models.omni import Omni


class Qwen25Omni(Omni):
    thinker_class = "Qwen2_5OmniThinkerForConditionalGeneration"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.audio_start, self.audio_id, self.audio_end = self.encode_controls("<|audio_bos|><|AUDIO|><|audio_eos|>")

    def rows(self, frames: int) -> int:
        return (frames + 1) // 4


FAMILY = Qwen25Omni
