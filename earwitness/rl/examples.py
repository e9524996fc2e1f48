"""What a learner trains on. GDPO and SFT differ only in where the targets and their advantages come from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from earwitness.models.packing import within_budget
from earwitness.models.prompt import Prompt


@dataclass(frozen=True, slots=True)
class Target:
    ids: tuple[int, ...]
    advantage: float = 1.0
    sampler_logprobs: tuple[float, ...] | None = None


@dataclass(frozen=True, slots=True)
class Example:
    prompt: Prompt
    targets: tuple[Target, ...]

    @property
    def tokens(self) -> int:
        """What it costs: the prompt once, and each distinct target once."""
        return len(self.prompt.ids) + sum(map(len, {target.ids for target in self.targets}))

    def split(self, tokens: int) -> list["Example"]:
        """Parts that each repeat the prompt and cost at most `tokens`, unless one sequence is longer than that."""
        if self.tokens <= tokens:
            return [self]
        ordered = sorted(self.targets, key=lambda target: target.ids)  # Those that begin alike stay together.
        alike = [list(copies) for _, copies in groupby(ordered, lambda target: target.ids)]
        runs = within_budget([len(copies[0].ids) for copies in alike], tokens - len(self.prompt.ids))
        return [Example(self.prompt, tuple(chain.from_iterable(alike[run]))) for run in runs]


@dataclass(frozen=True)
class Objective:
    """What a share of a step needs to know of the whole step."""

    completions: int
    """The loss is a mean over this many, counting those that were left out for having no gradient."""
    stale: bool = False
    """Whether an older adapter version sampled the targets."""
    kl_weight: float = 0.0
    length: float | None = None
    """What the sum of each completion's token losses is divided by. None is that completion's own length."""


def micro_batches(examples: Sequence[Example], tokens: int) -> Iterator[list[Example]]:
    parts = [part for example in examples for part in example.split(tokens)]
    return (parts[run] for run in within_budget([part.tokens for part in parts], tokens))
