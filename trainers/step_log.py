"""What a loop writes down as it goes: metrics, the times of its phases, sampled groups and the progress bar."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import ROLLOUTS, Listener, Metrics

_ON_THE_BAR = ("reward/total", "train/loss", "dev/accuracy", "dev/reward")
_COUNTS = {"speed/sampled": "rollout/tokens", "speed/learned": "train/tokens"}


class StepLog:
    def __init__(self, run: Run, done: int, last: int, watcher: Listener | None) -> None:
        """Steps after `done` are about to run again, so what was written of them goes."""
        self.run, self._metrics = run, Metrics(run, done, watcher)
        run.start_log(ROLLOUTS, [row for row in run.read_records(ROLLOUTS) if row["step"] <= done])
        self._bar = tqdm(desc="Training", total=last, initial=done, unit="step")
        self._times: Record = {}
        self._shown: Record = {}

    @property
    def records(self) -> list[Record]:
        return self._metrics.records

    @property
    def is_empty(self) -> bool:
        return not self.records

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Its seconds go out with the next `write`."""
        started = time.perf_counter()
        yield
        self._times[f"time/{phase}"] = time.perf_counter() - started

    def write(self, step: int, metrics: Record) -> None:
        speeds = {
            name: metrics[count] / self._times["time/step"] for name, count in _COUNTS.items() if count in metrics
        }
        self._metrics.log(step, metrics | self._times | speeds)
        self._times = {}
        self._shown |= {name: metrics[name] for name in _ON_THE_BAR if name in metrics}
        self._bar.set_postfix(self._shown, refresh=False)
        self._bar.update(step - self._bar.n)

    def write_rollouts(self, step: int, records: Iterable[Record]) -> None:
        self.run.append(ROLLOUTS, ({"step": step, **record} for record in records))

    def sync(self) -> None:
        """Upload the logs of a remote run, so that they are never behind its checkpoint."""
        self._metrics.sync()
        self.run.sync(ROLLOUTS)

    def close(self) -> None:
        self._bar.close()
        self._metrics.close()
