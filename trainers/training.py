"""What GDPO and SFT share: actors, resuming, updates, logs, checkpoints and the ending."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from tqdm import tqdm

from actors.cluster import connect
from actors.monitoring import Monitor
from actors.pool import Pool
from actors.recovery import with_restarts
from earwitness.data.uploads import as_submitted
from earwitness.qa.contrast import Mining
from earwitness.qa.mining import COPIES, DIAGNOSTICS, PAPER_SIZE, RESERVOIR, describe_mining, mine
from earwitness.qa.questions import Question
from earwitness.report import write_report
from earwitness.report.qa import mining_sections, training_sections
from earwitness.rl.examples import Example, Objective
from earwitness.runs import checkpoints
from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import EVENTS, METRICS, Metrics
from earwitness.schedule import batch_indices
from trainers.dev import BEST, Dev
from trainers.inputs import Inputs
from trainers.settings import TrainingSettings
from trainers.sharding import shard
from trainers.workers import Workers, training_workers

log = logging.getLogger(__name__)

ADAPTER, ROLLOUTS = "adapter", "rollouts.jsonl"
OUTPUTS = (ADAPTER, BEST, ROLLOUTS, METRICS, EVENTS, DIAGNOSTICS, RESERVOIR, COPIES, checkpoints.FOLDER, "dev")
_ON_THE_BAR = ("reward/total", "train/loss", "dev/accuracy")


def train(run: Run, inputs: Inputs, settings: TrainingSettings, loop: Callable[["Training"], None]) -> Record:
    """Run `loop` to its end, on new workers whenever a learner or a node is lost, and give the summary."""

    def attempt() -> Record:
        with training_workers(inputs, settings) as workers:
            training = Training(run, workers, inputs, settings)
            loop(training)
            return training.conclude()

    with connect():
        return with_restarts(attempt, run)


class Training:
    def __init__(self, run: Run, workers: Workers, inputs: Inputs, settings: TrainingSettings) -> None:
        self.run, self.workers, self.inputs, self.settings = run, workers, inputs, settings
        self.learners = workers.learners
        self.step = 0
        if checkpoint := checkpoints.latest_checkpoint(run):
            log.info("Resuming after step %d.", checkpoint.step)
            self.learners.restore(checkpoint)
            self.step = checkpoint.step
        self.version = self.learners.publish()
        self.dev = Dev(run, self.engines, inputs, settings.answering) if inputs.dev else None
        self.metrics = Metrics(run, self.step, Monitor(run.location))
        run.start_log(ROLLOUTS, [row for row in run.read_records(ROLLOUTS) if row["step"] <= self.step])
        self.rows = inputs.train
        self.mined: Record = {}
        self._figures: Record = {}

    @property
    def engines(self) -> Pool:
        assert self.workers.engines
        return self.workers.engines

    def questions(self, step: int) -> list[Question]:
        indices = batch_indices(step, self.settings.questions_per_step, len(self.rows), self.settings.seed)
        return [self.rows[index] for index in indices]

    def mine(self, settings: Mining) -> None:
        """Train on a reservoir. On resuming, it is drawn again from the scores that were stored before step 1."""
        usual = min(PAPER_SIZE, self.settings.steps * self.settings.questions_per_step)
        self.rows, self.mined = mine(
            self.run, self.engines, self.rows, self.settings.answering, self.version, settings, usual
        )
        log.info(describe_mining(self.mined))

    def steps(self, last: int) -> Iterator[int]:
        """The steps still to do. After each, this logs it, and measures and saves if that is due."""
        if self.dev and not self.metrics.records:
            self.metrics.log(0, {"dev/accuracy": self.dev.before(self.version, self.learners.adapter)})
        shown: Record = {}
        with tqdm(desc="Training", total=last, initial=self.step, unit="step") as bar:
            while self.step < last:
                self.step, self._figures = self.step + 1, {}
                with self.timed("step"):
                    yield self.step
                self._end_step(self.step == last)
                shown |= {name: self._figures[name] for name in _ON_THE_BAR if name in self._figures}
                bar.set_postfix(shown, refresh=False)
                bar.update()
        self.metrics.close()

    def update(self, examples: Sequence[Example], objective: Objective) -> None:
        shards = shard(examples, len(self.learners), lambda example: example.tokens)
        with self.timed("update"):
            self.note(
                self.learners.update(shards, objective, self.settings.optimizer.rate(self.step, self.settings.steps))
            )
        self.version = self.learners.publish()

    def note(self, figures: Record) -> None:
        self._figures |= figures

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.note({f"time/{phase}": time.perf_counter() - started})

    def conclude(self) -> Record:
        self.inputs.family.save_adapter(self.learners.adapter(), self.run.path(ADAPTER))
        summary: Record = {"steps": self.step, "adapter": self.run.path(ADAPTER), "first_gap": self.workers.first_gap}
        summary |= {"compiled": self.workers.plan.compiled and not self.workers.fallbacks}
        sections = training_sections(self.metrics.records)
        if self.mined:
            summary["mining"] = self.mined
            sections |= mining_sections(self.run.read_records(DIAGNOSTICS), self.mined)
        if self.dev:
            verdict = self.dev.verdict(self.version)
            summary |= {"verdict": asdict(verdict), "best": self.dev.best()}
            sections |= self.dev.report_sections(verdict)
        write_report(self.run, f"Training {as_submitted(str(self.settings.model))}", **sections)
        return self.run.finish(summary)

    def _end_step(self, last: bool) -> None:
        reporting = self.settings.reporting
        counts = {"sampled": "rollout/tokens", "learned": "train/tokens"}
        figures, seconds = self._figures, self._figures["time/step"]
        self.note({f"speed/{name}": figures[count] / seconds for name, count in counts.items() if count in figures})
        if self.dev and (last or (reporting.dev_every and self.step % reporting.dev_every == 0)):
            with self.timed("dev"):
                self.note({"dev/accuracy": self.dev.during(self.step, self.version, self.learners.adapter, last)})
        self.metrics.log(self.step, self._figures)
        if last or self.step % reporting.checkpoint_every == 0:
            self.metrics.sync()
            self.run.sync(ROLLOUTS)
            checkpoints.save_checkpoint(self.run, self.learners.checkpoint(self.step))
