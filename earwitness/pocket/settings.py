"""The pocket model's recipe."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from earwitness.data import storage
from earwitness.errors import report_or_skip, require
from earwitness.qa.questions import Question

NAME = "pocket"


@dataclass(frozen=True)
class PocketSettings:
    """How `--model pocket` is trained from nothing."""

    hearing_steps: int = 1000
    """Steps that teach the audio side to name what is in a clip."""
    choosing_steps: int = 1000
    """The most steps that teach the language model to give the letter of what was heard."""
    stop_at: float = 0.8
    """Choosing stops this far from chance (0) to perfect (1) on training rows, to leave GDPO some work."""

    def __post_init__(self) -> None:
        require(min(self.hearing_steps, self.choosing_steps) >= 1, "Each pocket stage needs a step or more.")


def require_one_clip_each(location: str, questions: Sequence[Question]) -> None:
    """Its audio side learns that a clip holds the answer, which says nothing of one clip among several."""
    problems = [
        f"{question.place}: it has {len(question.clips)} clips, and a new pocket model learns from one a question. "
        "Leave the row out, or give another --model."
        for question in questions
        if question.later_clips
    ]
    report_or_skip(location, problems, questions)


def is_pocket(model: str) -> bool:
    if model == NAME:
        return True
    config = storage.join(model, "config.json")
    try:
        return storage.exists(config) and json.loads(storage.read_bytes(config)).get(NAME) is True
    except ValueError:
        return False  # Opening the model reports the damage.
