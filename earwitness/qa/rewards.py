"""Rewards: plain functions from an attempt to a number."""

import math
import numbers
import pkgutil
import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.errors import UserError, require
from earwitness.models.engine import Completion
from earwitness.qa.questions import Question
from earwitness.qa.replies import lone_letter


@dataclass(frozen=True)
class Attempt:
    """One completion, as a reward sees it."""

    question: Question
    completion: Completion
    text: str
    choice: int | None
    """The position of the choice that it gave, by letter or by text, or None if it gave no one choice."""
    cut_off: bool


Reward = Callable[[Attempt], float]

BUILT_IN: dict[str, Reward] = {
    "accuracy": lambda attempt: float(attempt.choice in attempt.question.gold),
    "format": lambda attempt: float(lone_letter(attempt.text, len(attempt.question.choices)) is not None),
}


class Rewards:
    def __init__(self, weights: Mapping[str, float]) -> None:
        """`weights` is by name: a built-in, `package.module:function` or `file.py:function`."""
        self.weights = np.array(list(weights.values()), float)
        self.functions = {name: BUILT_IN.get(name) or _import(name) for name in weights}

    def __call__(self, groups: Sequence[Sequence[Attempt]]) -> np.ndarray:
        """[groups, completions, rewards], unweighted."""
        return np.array([[[self._one(name, x) for name in self.functions] for x in group] for group in groups])

    def _one(self, name: str, attempt: Attempt) -> float:
        value = self.functions[name](attempt)
        if not isinstance(value, numbers.Real | np.bool_) or not math.isfinite(value):
            raise UserError(
                f"The reward {name} gave {value!r} for question {attempt.question.id} and the completion "
                f"{attempt.text[:200]!r}. Make it return a finite number."
            )
        return float(value)


def _import(name: str) -> Reward:
    module, _, function = name.rpartition(":")
    require(
        module and function,
        f"There is no reward {name!r}. Give {', '.join(BUILT_IN)}, package.module:function or file.py:function.",
    )
    try:
        reward = runpy.run_path(module)[function] if module.endswith(".py") else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, KeyError, OSError, ValueError) as error:
        raise UserError(f"Cannot load the reward {name}: {error!r}. Check its name.") from error
    require(callable(reward), f"The reward {name} is not a function.")
    return reward
