"""What the Qwen-Omni models share. Only the thinker is loaded, through transformers' own classes."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from earwitness.data.audio import SAMPLE_RATE
from earwitness.errors import require
from earwitness.models.family import Family, Model
from earwitness.models.network import Network
from earwitness.products import quicken
from earwitness.transfer import to_device


class OmniNetwork(Network):
    """With audio alone, the three rotary axes all hold plain positions, which is the decoder's default."""

    def __init__(self, thinker: Any, family: "Omni") -> None:
        super().__init__(thinker.model.language_model, thinker.lm_head, family.audio_id)
        self.audio_tower, self.mel, self.rows = thinker.model.audio_tower, family.mel, family.rows
        quicken(self)

    def encode(self, waveform: np.ndarray) -> Tensor:
        return self.encode_batch([self.mel(waveform)])[0]

    def preprocess(self, waveform: np.ndarray) -> np.ndarray:
        return self.mel(waveform)

    def encode_batch(self, preprocessed: Sequence[np.ndarray]) -> Sequence[Tensor]:
        features = to_device(np.concatenate(preprocessed, axis=1), self.device).to(self.head.weight.dtype)
        frames = [mel.shape[1] for mel in preprocessed]
        rows = self.audio_tower(features, feature_lens=to_device(np.array(frames), self.device)).last_hidden_state
        return rows.split([self.rows(count) for count in frames])


class Omni(Family):
    decoder_path, vllm_decoder_path = "model.language_model", "thinker.model"
    transformers_class: str
    window_samples: int | None = None

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.thinker_config = transformers.AutoConfig.from_pretrained(
            self.folder, trust_remote_code=False
        ).thinker_config
        self.context_tokens = self.thinker_config.text_config.max_position_embeddings
        self.extractor = transformers.WhisperFeatureExtractor.from_pretrained(self.folder)

    @abstractmethod
    def mel(self, waveform: np.ndarray) -> np.ndarray:
        """[bins, frames], as the model's own processor gives them."""

    @abstractmethod
    def frames(self, samples: int) -> int:
        """How many frames `mel` makes of a clip."""

    @abstractmethod
    def rows(self, frames: int) -> int:
        """How many rows the encoder makes of those."""

    def extract(self, waveform: np.ndarray, **options: Any) -> np.ndarray:
        return self.extractor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="np", **options).input_features[0]

    def audio_ids(self, samples: int) -> list[int]:
        return [self.audio_id] * self.rows(self.frames(samples))

    def load(self, device: torch.device, dtype: torch.dtype) -> Network:
        thinker, report = getattr(transformers, self.transformers_class).from_pretrained(
            self.model.source.folder(weights=True),
            dtype=dtype,
            use_safetensors=True,
            use_kernels=False,
            output_loading_info=True,
        )
        missing = sorted(name for name in report["missing_keys"] if "visual." not in name)
        require(not missing, f"{self.model.source.name} lacks the weights {missing[:3]}. Download it again.")
        network = OmniNetwork(thinker, self)
        network.window_samples = self.window_samples
        return network.to(device).requires_grad_(False).eval()

    def vllm_options(self) -> dict[str, Any]:
        return {"limit_mm_per_prompt": {"audio": 1, "image": 0, "video": 0}}
