#!/usr/bin/env python
"""Combine the scores of several runs of adqa_answer into one submission."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness import storage
from earwitness.qa.ensembles import Combining, branch_weights, combine, read_members
from earwitness.qa.submission import ANSWERS, submission_csv
from earwitness.runs import Record, Run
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
        summary["weights"] = branch_weights(members, settings.weight)
        print(*(f"Weight {weight:g}: {model}" for model, weight in summary["weights"].items()), sep="\n")
    answers = combine(members, settings)
    hashes = {"scores": list(map(storage.digest, settings.files))}
    with Run.open("adqa_ensemble", settings, hashes, [ANSWERS]) as run:
        run.write(ANSWERS, submission_csv(answers))
        run.finish(summary)
    print(f"The answers to {len(answers)} questions are in {run.path(ANSWERS)}")


if __name__ == "__main__":
    launch(main)
