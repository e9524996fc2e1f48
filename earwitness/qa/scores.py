"""What a model made of a question: a row of scores.jsonl."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

FORMAT = 2
"""Format 1 had no `model_digest`, and a row's own `logprobs` were not normalised."""
SCORES = "scores.jsonl"


@dataclass(frozen=True)
class View:
    order: Sequence[int]
    """The file's position of the choice shown at each letter."""
    logprobs: Sequence[float]
    """In the file's order, normalised over the choices."""
    letter_mass: float
    """How much probability the valid letters held before that."""
    choice: int | None
    """The file's position of its answer, or None if no letter could be parsed."""
    text: str | None = None
    """What the model wrote, if it had to write."""
    cut_off: bool = False


@dataclass(frozen=True)
class Scores:
    id: str
    choices: Sequence[str]
    model: str
    views: Sequence[View]
    model_digest: str = ""
    """Of the base model's files."""

    @property
    def logprobs(self) -> np.ndarray:
        """The views' mean, normalised again: a mean of logarithms loses mass wherever the views disagree."""
        mean = mean_logprobs(self.views)
        return mean - np.logaddexp.reduce(mean)

    @property
    def answer(self) -> str:
        return vote(self.choices, self.views)

    def to_record(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self), "logprobs": self.logprobs.tolist(), "answer": self.answer}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Scores":
        views = [View(**view) for view in record["views"]]
        return cls(record["id"], record["choices"], record["model"], views, record.get("model_digest", ""))


def mean_logprobs(views: Sequence[View]) -> np.ndarray:
    return np.mean([view.logprobs for view in views], axis=0)


def vote(choices: Sequence[str], views: Sequence[View]) -> str:
    """The text that most views chose. Mean log-prob breaks ties, and so decides if no view gave a letter."""
    votes = Counter(choices[view.choice] for view in views if view.choice is not None)
    return max(zip(choices, mean_logprobs(views), strict=True), key=lambda pair: (votes[pair[0]], pair[1]))[0]
