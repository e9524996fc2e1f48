"""The transformers engine. It needs no GPU, no Ray and no vLLM."""

from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from earwitness.models.decoding import GroupCache, generate, prefill
from earwitness.models.engine import AdapterVersion, Completion, NextToken, Sampling, greedy
from earwitness.models.family import Family
from earwitness.models.lora import Lora
from earwitness.models.memory import MOST_CACHED_TOKENS
from earwitness.models.network import Network
from earwitness.models.prompt import Prompt


class TransformersEngine:
    def __init__(
        self, family: Family, device: str = "cpu", dtype: str = "float32", cached_tokens: int = MOST_CACHED_TOKENS
    ) -> None:
        """`cached_tokens` bounds the keys and values that it holds at once."""
        self.family, self.cached_tokens = family, cached_tokens
        self.network = family.load(torch.device(device), getattr(torch, dtype))
        self._lora: Lora | None = None
        self._loaded: str | None = None

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None = None
    ) -> list[list[Completion]]:
        groups = []
        with self._under(version), torch.inference_mode():
            for some, cache, logits in self._prefilled(prompts, sampling):
                seeds = [prompts[index].seed for index in some]
                groups += generate(self.network, cache, logits, seeds, sampling, self.family.stop_ids)
        return groups

    def score(
        self, prompts: Sequence[Prompt], tokens: Sequence[int], version: AdapterVersion | None = None
    ) -> list[NextToken]:
        if not prompts:
            return []
        with self._under(version), torch.inference_mode():
            parts = prefill(self.network, prompts).split(256)
            return [scored for hidden in parts for scored in _next_tokens(self.network.head(hidden), tokens)]

    def reply(
        self,
        prompts: Sequence[Prompt],
        tokens: Sequence[int],
        enough: Sequence[Container[int]],
        max_tokens: int,
        version: AdapterVersion | None = None,
    ) -> list[tuple[NextToken, Completion | None]]:
        """One prefill serves both the score and the writing."""
        sampling, replies = greedy(max_tokens), list[tuple[NextToken, Completion | None]]()
        with self._under(version), torch.inference_mode():
            for some, cache, logits in self._prefilled(prompts, sampling):
                scored, written = _next_tokens(logits, tokens), {}
                if unsure := [n for n, token in enumerate(scored) if token.likeliest not in enough[some[n]]]:
                    cache.keep(unsure)
                    groups = generate(self.network, cache, logits[unsure], unsure, sampling, self.family.stop_ids)
                    written = {n: group[0] for n, group in zip(unsure, groups, strict=True)}
                replies += [(token, written.get(n)) for n, token in enumerate(scored)]
        return replies

    def _prefilled(self, prompts: Sequence[Prompt], sampling: Sampling) -> Iterator[tuple[range, GroupCache, Tensor]]:
        longest = max((len(prompt.ids) for prompt in prompts), default=0)
        at_once = max(1, self.cached_tokens // (longest + sampling.completions * sampling.max_tokens))
        for start in range(0, len(prompts), at_once):
            some = prompts[start : start + at_once]
            cache = GroupCache(some, sampling, self.network.device)
            yield range(start, start + len(some)), cache, self.network.head(prefill(self.network, some, cache))
            cache.clear()

    def _under(self, version: AdapterVersion | None) -> AbstractContextManager[None]:
        self.use(version)
        return nullcontext()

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


class SharedEngine(TransformersEngine):
    """It samples from a learner's own network, and puts each version in the adapter's place for the call."""

    def __init__(self, family: Family, network: Network, lora: Lora, cached_tokens: int = MOST_CACHED_TOKENS) -> None:
        self.family, self.network, self.lora, self.cached_tokens = family, network, lora, cached_tokens
        self._versions: dict[str | None, dict[str, Tensor]] = {}

    def _under(self, version: AdapterVersion | None) -> AbstractContextManager[None]:
        key = version.name if version else None
        if key not in self._versions:
            self._versions.clear()
            self._versions[key] = (
                self.lora.tensors(version.fetch())
                if version
                else {name: torch.zeros_like(parameter) for name, parameter in self.lora.parameters.items()}
            )
        return self.lora.swapped(self._versions[key])


def _next_tokens(logits: Tensor, tokens: Sequence[int]) -> list[NextToken]:
    logprobs = logits.log_softmax(dim=-1, dtype=torch.float32)
    return list(map(NextToken, logprobs[:, list(tokens)].cpu().numpy(), logprobs.argmax(dim=-1).tolist()))
