#!/usr/bin/env python
"""Score predicted windows against annotations, and print JSON in the official evaluator's shape."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness.moments.annotations import read_annotations
from earwitness.moments.predictions import read_predictions
from earwitness.moments.scoring import score
from earwitness.settings import INPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    annotations: str = field(metadata=INPUT)
    """The queries, with their true windows."""
    predictions: str = field(metadata=INPUT)
    """JSONL with `qid` and `pred_relevant_windows`, the best first."""
    lenient: bool = False
    """Score only the queries that both files have."""


def main(arguments: Sequence[str]) -> None:
    settings = parse(ScoreSettings, arguments, __doc__)
    queries = read_annotations(settings.annotations, need_windows=True)
    print(json.dumps(score(queries, read_predictions(settings.predictions, queries, settings.lenient)), indent=2))


if __name__ == "__main__":
    launch(main)
