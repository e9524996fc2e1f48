"""What a learner trains on. GDPO and SFT differ only in where the targets and their advantages come from."""

from dataclasses import dataclass

from earwitness.engine import Prompt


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


@dataclass(frozen=True)
class Objective:
    """What a share of a step needs to know of the whole step."""

    completions: int
    """The loss is a mean over this many, counting those that were left out for having no gradient."""
    stale: bool = False
    """Whether an older adapter version sampled the targets."""
    kl_weight: float = 0.0
