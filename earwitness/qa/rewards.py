"""The rewards of multiple choice, and a rollout as its rewards see it."""

from collections.abc import Callable
from dataclasses import dataclass

from earwitness.models.engine import Completion
from earwitness.models.family import Family
from earwitness.qa.questions import Question
from earwitness.qa.replies import lone_letter, read_reply
from earwitness.rl.rollouts import Rollout


@dataclass(frozen=True)
class Attempt:
    """One completion, as a reward sees it."""

    question: Question
    completion: Completion
    text: str
    choice: int | None
    """The position of the choice that it gave, by letter or by text, or None if it gave no one choice."""
    cut_off: bool


CHOICE_REWARDS: dict[str, Callable[[Attempt], float]] = {
    "accuracy": lambda attempt: float(attempt.choice in attempt.question.gold),
    "format": lambda attempt: float(lone_letter(attempt.text, len(attempt.question.choices)) is not None),
}


def as_attempt(rollout: Rollout) -> Attempt:
    question: Question = rollout.sample.source
    choice = read_reply(rollout.text, question.texts)
    return Attempt(question, rollout.completion, rollout.text, choice, rollout.truncated)


def read_attempt(family: Family, question: Question, completion: Completion) -> Attempt:
    text, truncated = family.decode(completion.ids), completion.ids[-1] not in family.stop_ids
    return Attempt(question, completion, text, read_reply(text, question.texts), truncated)
