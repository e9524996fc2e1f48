#!/usr/bin/env python
"""Answer a question file, and write the submission and every choice's score."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from actors.compute import Compute
from earwitness.adapters import Adapter
from earwitness.qa.answering import Answering
from earwitness.qa.prompts import PromptSettings
from earwitness.qa.questions import Question, fingerprint
from earwitness.qa.scores import Scores
from earwitness.qa.submission import score, submission_csv
from earwitness.runs import Record, Run
from earwitness.settings import FREE, INPUT
from jobs.cli import launch, parse

SCORES, ANSWERS = "scores.jsonl", "answers.csv"


@dataclass(frozen=True, kw_only=True)
class AnswerSettings:
    model: str = field(metadata=INPUT)
    """A hub id, a folder or a URI."""
    adapter: str | None = field(default=None, metadata=INPUT)
    """A LoRA adapter for the model."""
    questions: str = field(metadata=INPUT)
    """JSONL, JSON, CSV or Parquet. Answers are optional."""
    audio_root: str | None = field(default=None, metadata=INPUT)
    """Where relative audio paths start. By default, beside their question file."""
    out: str = field(default="runs/adqa_answer", metadata=FREE)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    views: int = 1
    """Orders of the choices to ask in. Their answers vote."""
    answer_by: Literal["generation", "scores"] = "generation"
    """Whether an answer is the model's written one or its top letter score."""
    max_tokens: int = 512
    """A written answer is cut off after this many tokens."""
    seed: int = 0
    """Of the shuffled views."""
    engines: int = field(default=1, metadata=FREE)
    """Actors that answer."""
    prompt: PromptSettings = field(default_factory=PromptSettings)
    compute: Compute = field(default_factory=Compute, metadata=FREE)


def main(arguments: Sequence[str]) -> None:
    settings = parse(AnswerSettings, arguments, __doc__)
    answering = Answering(settings.prompt, settings.answer_by, settings.max_tokens, settings.views, settings.seed)

    from actors.cluster import connect
    from actors.crew import hire
    from actors.engines import publish
    from earwitness.models.family import open_model
    from earwitness.qa.loading import load_questions
    from earwitness.qa.stages import answer_stage

    family = open_model(settings.model, settings.prompt.time_markers)
    adapter = Adapter.load(settings.adapter) if settings.adapter else None
    questions = load_questions(settings.questions, family, settings.prompt, settings.audio_root, need_answers=False)
    hashes = {
        "model": family.model.source.revision,
        "adapter": adapter and adapter.fingerprint,
        "questions": fingerprint(questions),
    }
    with Run.open("adqa_answer", settings, hashes, (SCORES, ANSWERS)) as run:
        if not (summary := run.summary):
            tokens, rank = settings.prompt.max_tokens + settings.max_tokens, adapter.rank if adapter else None
            with connect(), hire(family.model, settings.compute, tokens, rank, settings.engines) as crew:
                version = publish(adapter) if adapter else None
                scores = answer_stage(run, SCORES, crew.engines, questions, answering, version)
            run.write(ANSWERS, submission_csv({row.id: row.answer for row in scores}))
            summary = run.finish(summarise(questions, scores))
    print(describe(summary), f"The answers are in {run.path(ANSWERS)}", sep="\n")


def summarise(questions: Sequence[Question], scores: Sequence[Scores]) -> Record:
    views = [view for row in scores for view in row.views]
    labelled = all(question.gold for question in questions)
    return (score(questions, {row.id: row.answer for row in scores}) if labelled else {}) | {
        "questions": len(questions),
        "letter_mass": fmean(view.letter_mass for view in views),
        "unparsed": fmean(view.choice is None for view in views),
        "cut_off": fmean(view.cut_off for view in views),
    }


def describe(summary: Record) -> str:
    accuracy = f", {summary['accuracy']:.1f}% right" if "accuracy" in summary else ""
    return (
        f"Answered {summary['questions']} questions{accuracy}. Valid letters held {summary['letter_mass']:.1%} of the "
        f"probability; {summary['unparsed']:.1%} of replies gave no letter and {summary['cut_off']:.1%} were cut off."
    )


if __name__ == "__main__":
    launch(main)
