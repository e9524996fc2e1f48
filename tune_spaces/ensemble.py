"""Tune fusion's lambda for dev accuracy, on stored scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from earwitness.data import digests
from earwitness.errors import report_or_skip, require
from earwitness.qa import contents, format_1
from earwitness.qa.ensembles import Combining, Member, as_branches, branch_weights, combine, read_members
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.questions import Question, read_questions
from earwitness.qa.submission import is_right
from earwitness.runs.folder import Record, Run
from earwitness.settings import FREE, INPUT, OUTPUT
from tune_spaces.outcome import OUTPUTS, conclude
from tune_spaces.space import read_space, vary
from tune_spaces.stored import StoredSweep, deal_folds, search_grid

SPACE = {"weight": {"low": 0, "high": 2, "step": 0.02}}
VARIED = ("method", "weight", "branches", "views")


@dataclass(frozen=True, kw_only=True)
class Settings(StoredSweep, Combining):
    questions: str = field(metadata=INPUT)
    """The questions that were scored, with their answers."""
    answer_format: AnswerFormat = field(default="auto", metadata=FREE)
    """How question files give their answers: as a choice's text, its letter, or its index from 0 or from 1."""
    method: Literal["vote", "fuse"] = "fuse"
    """How scores are combined: by counting every view's answer, or by adding up each branch's mean log-probs."""
    space: dict[str, Any] = field(default_factory=SPACE.copy)
    """The values to try for weight, branches, views or method, each as a list or as {low, high, step}."""
    out: str = field(default="runs/sweep_ensemble", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI. Repeat the command to resume."""

    def __post_init__(self) -> None:
        StoredSweep.__post_init__(self)
        Combining.__post_init__(self)

    def unused(self) -> dict[str, str]:
        return StoredSweep.unused(self) | ({} if "method" in self.space else Combining.unused(self))


def sweep(settings: Settings) -> Record:
    space = read_space(settings.space, settings, VARIED)
    questions = read_questions(settings.questions, need_answers=True, answer_format=settings.answer_format)
    members = read_members(settings.files)
    unscored = [
        f"{question.place}: the scores lack {question.id}, or give it other choices. Give the file that was answered."
        for question in questions
        if question.id not in members[0] or set(members[0][question.id].choices) != set(question.choices)
    ]
    report_or_skip(settings.questions, unscored, questions)
    if "weight" in space and len(branch_weights(members, 1)) == 1:
        settings = replace(settings, branches="file")  # Runs of one base model can only be weighed by file.
        require(
            len(branch_weights(as_branches(members, settings), 1)) > 1,
            "With one file of scores, no weight changes an answer. Add another to --scores.",
        )
    folds = deal_folds(questions, lambda question: question.clip.path, settings)
    inputs = {
        "questions": digests.of_values(list(map(contents.of_questions, folds))),
        "scores": digests.of_files(settings.files),
    }

    def hashes() -> Record:
        return {"questions": format_1.of_questions(questions), "scores": list(map(format_1.of_file, settings.files))}

    with Run.open("sweep ensemble", settings, inputs, OUTPUTS, hashes) as run:
        if run.summary:
            return run.summary
        evaluate = partial(measure, members, folds)
        ledger, scores = search_grid(run, "ensemble", settings, space, evaluate, list(map(len, folds)))
        best = vary(settings, ledger.best().point)
        config = {name: getattr(best, name) for name in VARIED if name not in Combining.unused(best)}
        return conclude(run, ledger, "accuracy", config, scores)


def measure(members: Sequence[Member], folds: Sequence[Sequence[Question]], settings: Settings) -> Record:
    answers = combine(members, settings)
    right, sizes = [sum(is_right(q, answers[q.id]) for q in fold) for fold in folds], list(map(len, folds))
    parts = [100 * count / size for count, size in zip(right, sizes, strict=True)]
    return {"score": 100 * sum(right) / sum(sizes), "folds": parts}
