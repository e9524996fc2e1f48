"""Rollouts, and the groups that they are compared in."""

from collections.abc import Sequence
from dataclasses import dataclass

from earwitness.models.engine import Completion
from earwitness.models.family import Family
from earwitness.models.prompt import Prompt
from earwitness.rl.samples import Sample


@dataclass(frozen=True)
class Rollout:
    """One completion of a sample's prompt."""

    sample: Sample
    completion: Completion
    text: str
    truncated: bool
    """Whether it reached the limit on tokens before it ended."""


@dataclass(frozen=True)
class Group:
    prompt: Prompt
    rollouts: list[Rollout]

    @property
    def sample(self) -> Sample:
        return self.rollouts[0].sample


def read_group(family: Family, sample: Sample, prompt: Prompt, completions: Sequence[Completion]) -> Group:
    return Group(
        prompt, [Rollout(sample, c, family.decode(c.ids), c.ids[-1] not in family.stop_ids) for c in completions]
    )
