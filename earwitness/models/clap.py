"""LAION's CLAP through transformers. The laion-clap package needs NumPy 1, and vLLM needs NumPy 2."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoTokenizer, ClapFeatureExtractor, ClapModel

from earwitness.models.pretrained import load_pretrained

WINDOWS_AT_ONCE = 16


class ClapEmbedder:
    """Its embeddings have unit length."""

    def __init__(self, model: str, device: str, revision: str | None = None) -> None:
        self.model = load_pretrained(ClapModel, model, revision).to(device)
        self.extractor = ClapFeatureExtractor.from_pretrained(model, revision=revision)
        self.tokenizer = AutoTokenizer.from_pretrained(model, revision=revision, trust_remote_code=False)

    @torch.inference_mode()
    def audio(self, windows: Sequence[np.ndarray]) -> Tensor:
        """Of windows at CLAP's own rate. They must be 10 s at most, or the extractor keeps a random part."""
        embeddings = []
        for start in range(0, len(windows), WINDOWS_AT_ONCE):
            some = list(windows[start : start + WINDOWS_AT_ONCE])
            inputs = self.extractor(some, sampling_rate=self.extractor.sampling_rate, return_tensors="pt")
            features = inputs.input_features.to(self.model.device, torch.float32)
            # For a fused model, the extractor would mark one window of the batch as long, at random.
            short = torch.zeros(len(some), 1, dtype=torch.bool, device=self.model.device)
            embeddings.append(self.model.get_audio_features(features, short).pooler_output)
        return normalize(torch.cat(embeddings))

    @torch.inference_mode()
    def text(self, texts: Sequence[str]) -> Tensor:
        inputs = self.tokenizer(
            list(texts), padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
        )
        return normalize(self.model.get_text_features(**inputs.to(self.model.device)).pooler_output)
