"""Questions made ready for a model: every row, file and length is checked before any weights load."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from earwitness.errors import report_or_skip
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.prompts import PromptSettings, as_messages, make_prompt
from earwitness.qa.questions import Question, parse_questions
from earwitness.rl.checks import RowChecks

if TYPE_CHECKING:
    from earwitness.models.family import Family


def load_questions(
    location: str,
    family: "Family | None",
    prompt: PromptSettings,
    audio_root: str | None = None,
    need_answers: bool | None = True,
    skip_bad: bool = False,
    answer_format: AnswerFormat = "auto",
) -> list[Question]:
    """Raise with all the file's problems together or, with `skip_bad`, list them and leave those rows out.

    With `need_answers` None, a file may give all its answers or none.
    """
    rows, problems = parse_questions(location, audio_root, bool(need_answers), answer_format)
    if need_answers is None and any(row.gold for row in rows):
        problems += [f"{row.place}: it has no answer, but other rows do. Fill it in." for row in rows if not row.gold]
        rows = [row for row in rows if row.gold]
    questions, misfits = _checks(family, prompt).run(rows)
    return report_or_skip(location, problems + misfits, questions, skip_bad)


def check_lengths(location: str, questions: Sequence[Question], family: "Family", settings: PromptSettings) -> None:
    """For questions that have grown since they were loaded."""
    misfits = zip(questions, map(_checks(family, settings).misfit, questions), strict=True)
    problems = [f"{question.place}: with its evidence, {misfit}" for question, misfit in misfits if misfit]
    report_or_skip(location, problems, questions)


def _checks(family: "Family | None", settings: PromptSettings) -> RowChecks[Question]:
    return RowChecks(family, settings, partial(as_messages, template=settings.template), make_prompt)
