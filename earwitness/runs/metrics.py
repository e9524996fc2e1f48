"""A run's figures by step, in metrics.jsonl and for TensorBoard."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from earwitness.data import storage
from earwitness.runs.folder import Record, Run

METRICS, ROLLOUTS, EVENTS = "metrics.jsonl", "rollouts.jsonl", "tensorboard"
Listener = Callable[[Record], None]


def plain_name(name: str) -> str:
    """TensorBoard and MLflow take no @, among other signs."""
    return re.sub(r"[^\w./-]", "_", name)


class Metrics:
    def __init__(self, run: Run, resumed_at: int = -1, watcher: Listener | None = None) -> None:
        """Steps after `resumed_at` are about to run again, so their old figures go."""
        # SummaryWriter writes from a thread, which dies on a full disk and leaves the job waiting for it.
        from tensorboardX.event_file_writer import EventsWriter

        self.run, self.watcher, self._folder = run, watcher, run.local / EVENTS
        self.records: list[Record] = [row for row in run.read_records(METRICS) if row["step"] <= resumed_at]
        run.start_log(METRICS, self.records)
        with storage.writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            self._events = EventsWriter(str(self._folder / "events"))
        self._write_event(resumed_at + 1, session_log={"status": "START"})  # TensorBoard drops the steps from here on.

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self.records.append({"step": step, **values})
        self.run.append(METRICS, self.records[-1:])
        scalars = [{"tag": plain_name(name), "simple_value": value} for name, value in values.items()]
        self._write_event(step, summary={"value": scalars})
        if self.watcher:
            self.watcher(self.records[-1])

    def sync(self) -> None:
        self.run.sync(METRICS, *(f"{EVENTS}/{file.name}" for file in self._folder.iterdir()))

    def close(self) -> None:
        with storage.writing(self._folder):
            self._events.close()
        self.sync()

    def _write_event(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with storage.writing(self._folder):
            self._events.write_event(Event(wall_time=time.time(), step=step, **content))
            self._events.flush()
