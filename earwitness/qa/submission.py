"""The DCASE submission file, and its score."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any

from earwitness.data import storage
from earwitness.data.tables import as_text, csv_bytes, read_table, unescaped
from earwitness.errors import report_or_skip, require
from earwitness.qa.gold import matching
from earwitness.qa.questions import ID_COLUMNS, Question
from earwitness.qa.replies import read_reply

ANSWERS, SUBMISSION = SUBMISSION_FILES = "answers.csv", "submission.zip"
_ID = (*ID_COLUMNS, "question")


def submission_files(answers: Mapping[str, str]) -> dict[str, bytes]:
    """By name: a table that is safe in a spreadsheet, and a zip of it with the exact text, which a scorer needs."""
    rows, packed = [("question", "answer"), *answers.items()], io.BytesIO()
    # A fixed date, system and mode, and no compression: the same answers give the same bytes everywhere.
    entry = zipfile.ZipInfo(ANSWERS, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system, entry.external_attr = 3, 0o100644 << 16
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(entry, csv_bytes(rows, exact=True))
    return {ANSWERS: csv_bytes(rows), SUBMISSION: packed.getvalue()}


def which_to_submit(folder: str) -> str:
    """Where a run's answers are, and which file to submit if the two differ."""
    table, packed = (storage.join(folder, name) for name in SUBMISSION_FILES)
    message = f"The answers are in {table}"
    if not (storage.exists(packed) and storage.exists(table)) or _cells(table) == _cells(packed):
        return message
    return (
        f"{message}\nSubmit {packed}, which has their exact text. In {ANSWERS}, "
        "cells that a spreadsheet would evaluate start with an apostrophe."
    )


def read_answers(location: str, questions: Sequence[Question]) -> dict[str, str]:
    """Answers by id, from either of the submission's files."""
    answers, choices = _read_by_id(location, "answer", questions), {q.id: q.choices for q in questions}
    return {key: _restored(location, answer, choices[key]) for key, answer in answers.items()}


def read_replies(location: str, questions: Sequence[Question]) -> dict[str, str | None]:
    """By id, the choice that each of a model's replies gives, or None if it gives no one choice."""
    replies = _read_by_id(location, "reply", questions)
    given = ((q, read_reply(replies[q.id], q.texts)) for q in questions if q.id in replies)
    return {question.id: None if place is None else question.choices[place] for question, place in given}


def _read_by_id(location: str, column: str, questions: Sequence[Question]) -> dict[str, str]:
    """A column's text by id. An id that is repeated, or that is not one of the questions', is an error."""
    known, cells, problems = {question.id for question in questions}, {}, []
    rows = read_table(location, _ID)
    require(any(column in row.cells for row in rows), f"{location} has no `{column}` column. Add one.")
    for row in rows:
        identifier = _restored(location, as_text(row.get(_ID)).strip(), known)
        if identifier not in known:
            problems.append(f"{row.place}: no question has the id {identifier!r}. Give the file that was answered.")
        elif identifier in cells:
            problems.append(f"{row.place}: the id {identifier} is answered twice. Keep one.")
        cells[identifier] = as_text(row.get([column]))
    return report_or_skip(location, problems, cells)


def is_right(question: Question, answer: str | None) -> bool:
    return bool(_meant(question, answer) & question.gold)


def score(questions: Sequence[Question], answers: Mapping[str, str | None]) -> dict[str, Any]:
    """Top-1 accuracy in percent over all the questions: one with no answer is wrong."""
    right = [is_right(question, answers.get(question.id)) for question in questions]
    kinds = defaultdict(list)
    for question, hit in zip(questions, right, strict=True):
        if question.kind:
            kinds[question.kind].append(hit)
    return {
        "accuracy": 100 * sum(right) / len(right),
        "correct": sum(right),
        "questions": len(right),
        "unanswered": sum(question.id not in answers for question in questions),
        "not_a_choice": sum(q.id in answers and not _meant(q, answers[q.id]) for q in questions),
        "by_type": {kind: 100 * sum(hits) / len(hits) for kind, hits in sorted(kinds.items())},
    }


def _meant(question: Question, answer: str | None) -> frozenset[int]:
    return frozenset() if answer is None else matching(answer, question.choices)


def _cells(location: str) -> list[dict[str, Any]]:
    return [row.cells for row in read_table(location, _ID)]


def _restored(location: str, cell: str, expected: Container[str]) -> str:
    """Only a plain CSV file has added apostrophes, and only if we wrote it."""
    return unescaped(cell) if location.lower().endswith(".csv") and unescaped(cell) in expected else cell
