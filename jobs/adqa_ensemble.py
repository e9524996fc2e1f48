#!/usr/bin/env python
"""Combine the scores of several runs of adqa_answer into one submission."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from earwitness import storage
from earwitness.errors import require
from earwitness.qa.ensembles import branch_weights, by_fusion, by_vote, read_members
from earwitness.qa.submission import ANSWERS, submission_csv
from earwitness.runs import Record, Run
from earwitness.settings import INPUT, OUTPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings:
    scores: list[str] = field(metadata=INPUT)
    """Files named scores.jsonl, or the folders that hold them."""
    method: Literal["vote", "fuse"] = "vote"
    """Count every view's answer, or add up each base model's mean log-probs."""
    weight: float = 0.46
    """Fusion's lambda: the weight of each base model but that of the first file, which has 1."""
    views: int | None = None
    """Use only the first so many views of each file."""
    out: str = field(default="runs/adqa_ensemble", metadata=OUTPUT)
    """A folder or an fsspec URI."""

    def __post_init__(self) -> None:
        require(self.scores, "Give --scores one file or more.")
        require(self.weight >= 0, "--weight must be 0 or more.")
        require(self.views is None or self.views >= 1, "--views must be 1 or more.")


def main(arguments: Sequence[str]) -> None:
    settings = parse(EnsembleSettings, arguments, __doc__)
    files = [f"{name}/scores.jsonl" if storage.names_in(name) else name for name in settings.scores]
    members = read_members(files, settings.views)
    summary: Record = {"questions": len(members[0])}
    if settings.method == "fuse":
        summary["weights"] = branch_weights(members, settings.weight)
        print(*(f"Weight {weight:g}: {model}" for model, weight in summary["weights"].items()), sep="\n")
    answers = by_fusion(members, summary["weights"]) if settings.method == "fuse" else by_vote(members)
    hashes = {"scores": [hashlib.sha256(storage.read_bytes(file)).hexdigest()[:16] for file in files]}
    with Run.open("adqa_ensemble", settings, hashes, [ANSWERS]) as run:
        run.write(ANSWERS, submission_csv(answers))
        run.finish(summary)
    print(f"The answers to {len(answers)} questions are in {run.path(ANSWERS)}")


if __name__ == "__main__":
    launch(main)
