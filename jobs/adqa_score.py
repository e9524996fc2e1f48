#!/usr/bin/env python
"""Score a submission file against a question file, and print JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness.qa.questions import read_questions
from earwitness.qa.submission import read_answers, score
from earwitness.settings import INPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    questions: str = field(metadata=INPUT)
    """The questions, with their answers. Their audio is not needed."""
    answers: str = field(metadata=INPUT)
    """A table with the columns `question` (the id) and `answer` (the choice's text)."""


def main(arguments: Sequence[str]) -> None:
    settings = parse(ScoreSettings, arguments, __doc__)
    questions = read_questions(settings.questions, need_answers=True)
    print(json.dumps(score(questions, read_answers(settings.answers, questions)), indent=2))


if __name__ == "__main__":
    launch(main)
