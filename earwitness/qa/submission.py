"""The DCASE submission file, and its score."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from earwitness.errors import report_or_skip, require
from earwitness.qa.gold import matching
from earwitness.qa.questions import Question
from earwitness.tables import as_text, read_table

ANSWERS = "answers.csv"
_ID = ("id", "question_id", "question")


def submission_csv(answers: Mapping[str, str]) -> bytes:
    """The scorer compares exact text, so a choice such as `-3 dB` or `=` is written as it is."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_MINIMAL).writerows([("question", "answer"), *answers.items()])
    return text.getvalue().encode()


def read_answers(location: str, questions: Sequence[Question]) -> dict[str, str]:
    """Answers by id. An id that is repeated, or that is not one of the questions', is an error."""
    known, answers, problems = {question.id for question in questions}, {}, []
    rows = read_table(location, _ID)
    require(any("answer" in row.cells for row in rows), f"{location} has no `answer` column. Add one.")
    for row in rows:
        identifier = as_text(row.get(_ID)).strip()
        if identifier not in known:
            problems.append(f"{row.place}: no question has the id {identifier!r}. Give the file that was answered.")
        elif identifier in answers:
            problems.append(f"{row.place}: the id {identifier} is answered twice. Keep one.")
        answers[identifier] = as_text(row.get(["answer"]))
    return report_or_skip(location, problems, answers)


def is_right(question: Question, answer: str | None) -> bool:
    return answer is not None and bool(matching(answer, question.choices) & question.gold)


def score(questions: Sequence[Question], answers: Mapping[str, str]) -> dict[str, Any]:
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
        "not_a_choice": sum(q.id in answers and not matching(answers[q.id], q.choices) for q in questions),
        "by_type": {kind: 100 * sum(hits) / len(hits) for kind, hits in sorted(kinds.items())},
    }
