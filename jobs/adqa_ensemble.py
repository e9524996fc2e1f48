#!/usr/bin/env python
"""Combine the scores of several runs of adqa_answer into one submission, with scores of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness.data import digests
from earwitness.data.tables import json_lines
from earwitness.qa import format_1
from earwitness.qa.answer_files import write_answers
from earwitness.qa.ensembles import Combining, as_branches, branch_weights, combined_scores, read_members
from earwitness.qa.scores import SCORES
from earwitness.qa.submission import SUBMISSION_FILES, which_to_submit
from earwitness.report import write_report
from earwitness.report.ensemble import ensemble_sections
from earwitness.runs.folder import REPORT, Record, Run
from earwitness.settings import OUTPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(Combining):
    out: str = field(default="runs/adqa_ensemble", metadata=OUTPUT)
    """A folder or an fsspec URI."""


def main(arguments: Sequence[str]) -> None:
    settings = parse(EnsembleSettings, arguments, __doc__)
    members = read_members(settings.files)
    summary: Record = {"questions": len(members[0])}
    if settings.method == "fuse":
        summary["weights"] = branch_weights(as_branches(members, settings), settings.weight)
        print(*(f"Weight {weight:g}: {model}" for model, weight in summary["weights"].items()), sep="\n")
    scores = combined_scores(members, settings)
    answers = {row.id: row.answer for row in scores}
    inputs = {"scores": digests.of_files(settings.files)}

    def hashes() -> Record:
        return {"scores": list(map(format_1.of_file, settings.files))}

    with Run.open("adqa_ensemble", settings, inputs, (SCORES, *SUBMISSION_FILES), hashes) as run:
        write_answers(run, answers)
        if not run.has(SCORES):
            run.write(SCORES, json_lines(row.to_record() for row in scores))
        if not run.has(REPORT):
            write_report(run, f"An ensemble of {len(members)} files", **ensemble_sections(members, scores, settings))
        if not run.summary:
            run.finish(summary)
    print(f"Combined the answers to {len(answers)} questions.", which_to_submit(run.location), sep="\n")


if __name__ == "__main__":
    launch(main)
