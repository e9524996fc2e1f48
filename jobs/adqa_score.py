#!/usr/bin/env python
"""Score a submission, or any model's replies, against a question file, and print JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness.errors import require
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.questions import read_questions
from earwitness.qa.submission import read_answers, read_replies, score
from earwitness.settings import INPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    questions: str = field(metadata=INPUT)
    """The questions, with their answers. Their audio is not needed."""
    answers: str | None = field(default=None, metadata=INPUT)
    """A table with the columns `question` (the id) and `answer` (the choice's text), or a zip of one."""
    replies: str | None = field(default=None, metadata=INPUT)
    """A table with the columns `id` and `reply` (whatever a model wrote), to score in place of --answers."""
    answer_format: AnswerFormat = "auto"
    """How question files give their answers: as a choice's text, its letter, or its index from 0 or from 1."""

    def __post_init__(self) -> None:
        require(bool(self.answers) != bool(self.replies), "Give either --answers or --replies.")


def main(arguments: Sequence[str]) -> None:
    settings = parse(ScoreSettings, arguments, __doc__)
    questions = read_questions(settings.questions, need_answers=True, answer_format=settings.answer_format)
    read = read_replies if settings.replies else read_answers
    print(json.dumps(score(questions, read(str(settings.replies or settings.answers), questions)), indent=2))


if __name__ == "__main__":
    launch(main)
