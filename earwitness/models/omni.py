"""What the Qwen-Omni models share. Only the thinker is loaded, through transformers' own classes."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from earwitness.audio import SAMPLE_RATE
from earwitness.errors import require
from earwitness.models.family import Family, Model
from earwitness.models.network import Network


class OmniNetwork(Network):
    """With audio alone, the three rotary axes all hold plain positions, which is the decoder's default."""

    def __init__(self, thinker: Any, extractor: Any, audio_id: int) -> None:
        super().__init__(thinker.model.language_model, thinker.lm_head, audio_id)
        self.audio_tower, self.extractor = thinker.model.audio_tower, extractor

    def encode(self, waveform: np.ndarray) -> Tensor:
        # The processor pads every clip to 300 s. Zeros past one more window change no frame that is kept.
        length = min(len(waveform) + 2 * self.extractor.n_fft, self.extractor.n_samples)
        mel = self.extractor(waveform, sampling_rate=SAMPLE_RATE, max_length=length, return_tensors="pt")
        frames = math.ceil(len(waveform) / self.extractor.hop_length)
        features = mel.input_features[0, :, :frames].to(self.head.weight)
        return self.audio_tower(features, feature_lens=torch.tensor([frames], device=self.device)).last_hidden_state


class Omni(Family):
    decoder_path, vllm_decoder_path = "model.language_model", "thinker.model"
    thinker_class: str

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.thinker_config = transformers.AutoConfig.from_pretrained(self.folder).thinker_config
        self.context_tokens = self.thinker_config.text_config.max_position_embeddings
        self.extractor = transformers.WhisperFeatureExtractor.from_pretrained(self.folder)
        self.longest_seconds = self.extractor.n_samples / SAMPLE_RATE

    @abstractmethod
    def rows(self, frames: int) -> int:
        """How many rows the encoder makes of this many mel frames."""

    def audio_ids(self, samples: int) -> list[int]:
        return [self.audio_id] * self.rows(math.ceil(samples / self.extractor.hop_length))

    def load(self, device: torch.device, dtype: torch.dtype) -> Network:
        thinker, report = getattr(transformers, self.thinker_class).from_pretrained(
            self.model.source.folder(weights=True), dtype=dtype, use_safetensors=True, output_loading_info=True
        )
        missing = sorted(name for name in report["missing_keys"] if "visual." not in name)
        require(not missing, f"{self.model.source.name} lacks the weights {missing[:3]}. Download it again.")
        return OmniNetwork(thinker, self.extractor, self.audio_id).to(device).requires_grad_(False).eval()

    def vllm_options(self) -> dict[str, Any]:
        return {"limit_mm_per_prompt": {"audio": 1, "image": 0, "video": 0}}
