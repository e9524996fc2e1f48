"""The record of a sweep, trials.jsonl. It is all that resuming needs, so no pickle of Ray Tune's is ever read."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from earwitness.data.tables import json_lines
from earwitness.errors import require
from earwitness.runs.folder import Run

TRIALS = "trials.jsonl"


@dataclass
class Trial:
    number: int
    point: dict[str, Any]
    state: Literal["running", "complete", "stopped", "failed"] = "running"
    results: list[dict[str, Any]] = field(default_factory=list)
    """What it reported, in order. Each has a `score`."""
    error: str | None = None

    @property
    def score(self) -> float:
        return self.results[-1]["score"]


class Ledger:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.trials = [Trial(**record) for record in run.read_records(TRIALS)]

    def save(self) -> None:
        self.run.write(TRIALS, json_lines(map(asdict, self.trials)))

    def complete(self) -> list[Trial]:
        trials = [trial for trial in self.trials if trial.state == "complete"]
        errors = (trial.error for trial in self.trials if trial.error)
        require(trials, f"No trial ran to its end. {next(errors, '')}")
        return trials

    def best(self) -> Trial:
        """A tie goes to the earlier trial."""
        return max(self.complete(), key=lambda trial: trial.score)
