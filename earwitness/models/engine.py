"""What an engine is asked and what it gives back. Engines serve rollouts, mining and answering."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from earwitness.errors import require
from earwitness.models.adapters import Adapter
from earwitness.models.family import Family
from earwitness.models.prompt import Prompt

Result = TypeVar("Result")
PROMPTS_A_BATCH = 256
"""What an engine is sent at once, outside training steps."""


@dataclass(frozen=True)
class Sampling:
    """How completions are drawn."""

    completions: int = 8
    """Completions of each prompt: the size of a group."""
    max_tokens: int = 512
    """A completion is cut off after this many tokens."""
    temperature: float = 1.0
    """0 takes the likeliest token."""
    top_k: int = 50
    """Draw from this many tokens; 0 for all."""
    top_p: float = 0.9
    """Of those, draw from the fewest that hold this much probability."""

    def __post_init__(self) -> None:
        require(min(self.completions, self.max_tokens) >= 1, "completions and max_tokens must be 1 or more.")
        require(self.temperature >= 0 and self.top_k >= 0, "temperature and top_k must be 0 or more.")
        require(0 < self.top_p <= 1, "top_p must be above 0 and at most 1.")


def greedy(max_tokens: int) -> Sampling:
    return Sampling(completions=1, max_tokens=max_tokens, temperature=0)


@dataclass(frozen=True, slots=True)
class Completion:
    ids: tuple[int, ...]
    """With the stop token, unless it was cut off."""
    logprobs: tuple[float, ...]
    """Over the whole vocabulary, before temperature, top-k and top-p."""


@dataclass(frozen=True)
class NextToken:
    """The distribution after a prompt, at the tokens that were asked for."""

    logprobs: np.ndarray
    likeliest: int


@dataclass(frozen=True)
class AdapterVersion:
    """A name that always means the same weights, and a way to get them on first use."""

    name: str
    fetch: Callable[[], Adapter]


class Engine(Protocol):
    """Every call names its adapter version, or None for the base model, so any engine can serve it."""

    family: Family

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None
    ) -> list[list[Completion]]: ...

    def score(
        self, prompts: Sequence[Prompt], tokens: Sequence[int], version: AdapterVersion | None
    ) -> list[NextToken]: ...

    def reply(
        self,
        prompts: Sequence[Prompt],
        tokens: Sequence[int],
        enough: Sequence[Container[int]],
        max_tokens: int,
        version: AdapterVersion | None,
    ) -> list[tuple[NextToken, Completion | None]]:
        """Score each prompt and, unless its likeliest token is among its own `enough`, write on greedily."""
        scored = self.score(prompts, tokens, version)
        unsure = [index for index, token in enumerate(scored) if token.likeliest not in enough[index]]
        groups = self.sample([prompts[index] for index in unsure], greedy(max_tokens), version)
        written = {index: group[0] for index, group in zip(unsure, groups, strict=True)}
        return [(token, written.get(index)) for index, token in enumerate(scored)]


class Engines(Protocol):
    """One engine or many, which run `function(engine, batch, *args)` and give the results in order."""

    def __len__(self) -> int: ...

    def map(self, function: Callable[..., Result], batches: Iterable[Any], *args: Any) -> Iterator[Result]: ...
