"""GDPO, GRPO, Dr. GRPO and DAPO. With one update for each batch, they differ only in advantages and divisors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from earwitness.errors import require
from earwitness.rl.advantages import dr_grpo_advantages, gdpo_advantages, grpo_advantages
from earwitness.rl.examples import Example, Objective, Target
from earwitness.rl.rollouts import Group

ObjectiveName = Literal["gdpo", "grpo", "dr_grpo", "dapo"]
Divisor = Literal["completion", "step", "constant"]

_OBJECTIVES: dict[ObjectiveName, tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], Divisor]] = {
    "gdpo": (gdpo_advantages, "completion"),
    "grpo": (grpo_advantages, "completion"),
    "dr_grpo": (dr_grpo_advantages, "constant"),
    "dapo": (grpo_advantages, "step"),
}


@dataclass(frozen=True)
class ObjectiveSettings:
    """How rewards become a loss."""

    name: ObjectiveName = "gdpo"
    """The method, which sets how advantages are worked out and the default divisor."""
    divisor: Divisor | None = None
    """Divide a completion's loss by its own length, by the step's mean length, or by the constant `max_tokens`."""
    mask_truncated: bool = False
    """Leave truncated completions out of the loss. Their rewards still count in their group's mean and std."""
    kl_weight: float = 0.0
    """The weight of the KL divergence from the starting model."""
    max_tokens: int = 512
    """The most tokens that a completion can have."""

    def __post_init__(self) -> None:
        divisors = get_args(Divisor)
        require(self.name in _OBJECTIVES, f"There is no objective {self.name!r}. Give {', '.join(_OBJECTIVES)}.")
        require(self.divisor in (None, *divisors), f"There is no divisor {self.divisor!r}. Give {', '.join(divisors)}.")
        require(0 <= self.kl_weight < math.inf, "kl_weight must be 0 or more.")
        require(self.max_tokens >= 1, "max_tokens must be 1 or more.")


def advantages_of(rewards: np.ndarray, weights: np.ndarray, settings: ObjectiveSettings) -> np.ndarray:
    """From [groups, completions, rewards] to [groups, completions]. A flat group gets exact zeros."""
    return _OBJECTIVES[settings.name][0](rewards, weights)


def has_advantage(
    rewards: np.ndarray, weights: np.ndarray, truncated: np.ndarray, settings: ObjectiveSettings
) -> np.ndarray:
    """[groups]: whether its rewards give any gradient, after masking. That never depends on the other groups."""
    return ((advantages_of(rewards, weights, settings) != 0) & _in_loss(truncated, settings)).any(axis=1)


def to_examples(
    groups: Sequence[Group], advantages: np.ndarray, settings: ObjectiveSettings, stale: bool
) -> tuple[list[Example], Objective]:
    """Leave out completions with no gradient: masked ones and, unless there is a KL term, those with no advantage."""
    in_loss = _in_loss(np.array([[rollout.truncated for rollout in group.rollouts] for group in groups]), settings)
    kept = in_loss & ((advantages != 0) | (settings.kl_weight > 0))
    if not kept.any():
        # One target with no advantage changes no weight, but lets the step report its entropy and its gap.
        return [_example(groups[0], {0: 0.0})], Objective(advantages.size, stale)
    examples = [
        _example(group, {place: value for place, value in enumerate(values) if keep[place]})
        for group, values, keep in zip(groups, advantages.tolist(), kept, strict=True)
        if keep.any()
    ]
    return examples, Objective(advantages.size, stale, settings.kl_weight, _length(groups, in_loss, settings))


def _in_loss(truncated: np.ndarray, settings: ObjectiveSettings) -> np.ndarray:
    return ~np.logical_and(truncated, settings.mask_truncated)


def _example(group: Group, advantages: dict[int, float]) -> Example:
    chosen = ((group.rollouts[place].completion, advantage) for place, advantage in advantages.items())
    return Example(group.prompt, tuple(Target(c.ids, advantage, c.logprobs) for c, advantage in chosen))


def _length(groups: Sequence[Group], in_loss: np.ndarray, settings: ObjectiveSettings) -> float | None:
    divisor = settings.divisor or _OBJECTIVES[settings.name][1]
    if divisor == "step":
        lengths = np.array([[len(rollout.completion.ids) for rollout in group.rollouts] for group in groups])
        return float((lengths * in_loss).mean())
    return settings.max_tokens if divisor == "constant" else None
