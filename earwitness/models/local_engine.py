"""The transformers engine. It needs no GPU, no Ray and no vLLM."""

from collections.abc import Sequence

import torch

from earwitness.engine import AdapterVersion, Completion, NextToken, Prompt, Sampling
from earwitness.models.decoding import generate, prefill
from earwitness.models.family import Family
from earwitness.models.lora import Lora

CACHED_TOKENS = 65_536
"""Bounds the keys and values held at once: 10 GB for an 8B model."""


class TransformersEngine:
    def __init__(self, family: Family, device: str = "cpu", dtype: str = "float32") -> None:
        self.family = family
        self.network = family.load(torch.device(device), getattr(torch, dtype))
        self._lora: Lora | None = None
        self._loaded: str | None = None

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None = None
    ) -> list[list[Completion]]:
        self.use(version)
        longest = max((len(prompt.ids) for prompt in prompts), default=0)
        at_once = max(1, CACHED_TOKENS // (longest + sampling.completions * sampling.max_tokens))
        groups = []
        with torch.inference_mode():
            for start in range(0, len(prompts), at_once):
                groups += generate(self.network, prompts[start : start + at_once], sampling, self.family.stop_ids)
        return groups

    def score(
        self, prompts: Sequence[Prompt], tokens: Sequence[int], version: AdapterVersion | None = None
    ) -> list[NextToken]:
        if not prompts:
            return []
        self.use(version)
        scored: list[NextToken] = []
        with torch.inference_mode():
            for hidden in prefill(self.network, prompts).split(256):
                logprobs = self.network.head(hidden).log_softmax(dim=-1, dtype=torch.float32)
                scored += map(NextToken, logprobs[:, list(tokens)].cpu().numpy(), logprobs.argmax(dim=-1).tolist())
        return scored

    def use(self, version: AdapterVersion | None) -> None:
        if self._loaded == (version.name if version else None):
            return
        adapter = version.fetch() if version else None
        if self._lora and adapter and self._lora.fits(adapter):
            self._lora.load(adapter)
        else:
            if self._lora:
                self._lora.remove()
            self._lora = Lora(self.network, adapter) if adapter else None
        self._loaded = version.name if version else None
