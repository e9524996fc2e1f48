#!/usr/bin/env python
"""Answer a question file, and write the submission and every choice's score."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING

from earwitness.data.tables import json_lines
from earwitness.data.uploads import as_submitted
from earwitness.qa.answer_files import write_answers
from earwitness.qa.loading import check_lengths
from earwitness.qa.questions import Question
from earwitness.qa.scores import SCORES, Scores
from earwitness.qa.stages import answer_stage
from earwitness.qa.submission import SUBMISSION_FILES, score, which_to_submit
from earwitness.report import write_report
from earwitness.runs.folder import Record, Run
from earwitness.settings import OUTPUT
from earwitness.tagger.catalog import specs
from earwitness.tagger.settings import Analyzers
from jobs.cli import launch, parse
from trainers.adqa_settings import AskingSettings

if TYPE_CHECKING:
    from trainers.asking import AskingInputs

EVIDENCE = "evidence.jsonl"


@dataclass(frozen=True, kw_only=True)
class AnswerSettings(AskingSettings):
    out: str = field(default="runs/adqa_answer", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    views: int = 1
    """Orders of the choices to ask in. Their answers vote."""
    tagger: bool = False
    """Route questions to acoustic analyzers, and put what they find in the prompt."""
    selector: bool = False
    """Forbid reasoning on unrouted questions about what was said."""
    analyzers: Analyzers = field(default_factory=Analyzers)

    def unused(self) -> dict[str, str]:
        if not self.tagger:
            return super().unused() | {"analyzers": "without --tagger"}
        idle = (spec for spec in specs(self.analyzers).values() if set(spec.routes) <= set(self.analyzers.without))
        return super().unused() | {f"analyzers.{spec.name}": "with its routes in --analyzers.without" for spec in idle}


def main(arguments: Sequence[str]) -> None:
    settings = parse(AnswerSettings, arguments, __doc__)
    answering = settings.answering(settings.views)

    from actors.cluster import connect
    from earwitness.report.qa import answer_sections
    from trainers.asking import AskingInputs
    from trainers.tagging import model_digests

    inputs = AskingInputs.load(settings, need_answers=False)
    digests = inputs.digests | (model_digests(inputs.questions, settings.analyzers) if settings.tagger else {})
    outputs = (SCORES, EVIDENCE, *SUBMISSION_FILES)
    with Run.open("adqa_answer", settings, digests, outputs, lambda: inputs.format_1(settings.prompt)) as run:
        if not (summary := run.summary):
            with connect():
                questions = with_hints(run, inputs, settings)
                with inputs.engines(settings, questions) as (engines, version):
                    scores = answer_stage(run, SCORES, engines, questions, answering, version)
            write_answers(run, {row.id: row.answer for row in scores})
            metrics = summarise(questions, scores)
            sections = answer_sections(questions, scores)
            write_report(run, f"Answers to {as_submitted(settings.questions)}", verdict=describe(metrics), **sections)
            summary = run.finish(metrics)
    print(describe(summary), which_to_submit(run.location), sep="\n")


def with_hints(run: Run, inputs: "AskingInputs", settings: AnswerSettings) -> list[Question]:
    """A run that has begun to answer keeps the evidence that it began with, whatever the analyzers would now find."""
    from trainers.tagging import add_evidence, select_prompts

    questions = inputs.questions
    if run.has_begun(SCORES):
        stored = {row["id"]: {"route": row["route"], "hint": row["text"]} for row in run.read_records(EVIDENCE)}
        return [replace(question, **stored.get(question.id, {})) for question in questions]
    if settings.tagger:
        questions = add_evidence(questions, settings.analyzers, settings.compute)
    if settings.selector:
        questions = select_prompts(questions)
    if hinted := [question for question in questions if question.hint or question.route]:
        check_lengths(settings.questions, hinted, inputs.family, settings.prompt)
        run.write(EVIDENCE, json_lines({"id": q.id, "route": q.route, "text": q.hint} for q in hinted))
    return questions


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
