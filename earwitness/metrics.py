"""A run's figures by step, in metrics.jsonl and for TensorBoard."""

import re
from collections.abc import Mapping
from pathlib import Path

from earwitness.runs import Record, Run

METRICS, EVENTS = "metrics.jsonl", "tensorboard"


class Metrics:
    def __init__(self, run: Run, resumed_at: int = -1) -> None:
        """Steps after `resumed_at` are about to run again, so their old figures go."""
        from tensorboardX import SummaryWriter

        self.run = run
        self.records: list[Record] = [row for row in run.read_records(METRICS) if row["step"] <= resumed_at]
        run.start_log(METRICS, self.records)
        self._events = SummaryWriter(str(run.local / EVENTS), purge_step=resumed_at + 1)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self.records.append({"step": step, **values})
        self.run.append(METRICS, self.records[-1:])
        for name, value in values.items():
            self._events.add_scalar(re.sub(r"[^\w./-]", "_", name), value, step)  # TensorBoard takes no @.

    def sync(self) -> None:
        self._events.flush()
        events = (f"{EVENTS}/{file.name}" for file in Path(self.run.local, EVENTS).iterdir())
        self.run.sync(METRICS, *events)

    def close(self) -> None:
        self._events.close()
        self.sync()
