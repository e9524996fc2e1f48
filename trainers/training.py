"""What GDPO and SFT share: actors, resuming, updates, logs, checkpoints and the ending."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict

from tqdm import tqdm

from actors.cluster import connect
from actors.crew import Crew, hire
from actors.learners import Learners
from earwitness import checkpoints
from earwitness.metrics import EVENTS, METRICS, Metrics
from earwitness.qa.examples import Example, Objective
from earwitness.qa.prompts import make_prompt
from earwitness.qa.questions import Question
from earwitness.runs import Record, Run
from earwitness.schedule import batch_indices
from trainers.agreement import check_agreement
from trainers.dev import BEST, Dev
from trainers.inputs import Inputs
from trainers.settings import TrainingSettings
from trainers.sharding import shard

log = logging.getLogger(__name__)

ADAPTER, ROLLOUTS = "adapter", "rollouts.jsonl"
OUTPUTS = (ADAPTER, BEST, ROLLOUTS, METRICS, EVENTS, checkpoints.FOLDER, "dev")
_ON_THE_BAR = ("reward/total", "train/loss", "dev/accuracy")


@contextmanager
def hire_for_training(inputs: Inputs, settings: TrainingSettings, overlap: bool = False) -> Iterator[Crew]:
    tokens = settings.prompt.max_tokens + settings.sampling.max_tokens
    rank = (inputs.adapter or settings.lora).rank
    model = inputs.family.model
    with connect(), hire(model, settings.compute, tokens, rank, settings.engines, settings.learners, overlap) as crew:
        yield crew


class Training:
    def __init__(self, run: Run, crew: Crew, inputs: Inputs, settings: TrainingSettings) -> None:
        self.run, self.engines, self.inputs, self.settings = run, crew.engines, inputs, settings
        start = inputs.adapter or settings.lora
        self.learners = Learners(inputs.family.model, start, settings.optimizer, settings.seed, crew.plan, crew.group)
        self.first_gap = check_agreement(
            crew, self.learners, make_prompt(inputs.family, inputs.train[0], settings.prompt)
        )
        self.step = 0
        if checkpoint := checkpoints.latest_checkpoint(run):
            log.info("Resuming after step %d.", checkpoint.step)
            self.learners.restore(checkpoint)
            self.step = checkpoint.step
        self.version = self.learners.publish()
        self.dev = Dev(run, self.engines, inputs, settings.answering) if inputs.dev else None
        self.metrics = Metrics(run, self.step)
        run.start_log(ROLLOUTS, [row for row in run.read_records(ROLLOUTS) if row["step"] <= self.step])
        self._figures: Record = {}

    def questions(self, step: int) -> list[Question]:
        train, settings = self.inputs.train, self.settings
        return [train[row] for row in batch_indices(step, settings.questions_per_step, len(train), settings.seed)]

    def steps(self, last: int) -> Iterator[int]:
        """The steps still to do. After each, this logs it, and measures and saves if that is due."""
        if self.dev and not self.metrics.records:
            self.metrics.log(0, {"dev/accuracy": self.dev.before(self.version)})
        shown: Record = {}
        with closing(self.metrics), tqdm(desc="Training", total=last, initial=self.step, unit="step") as bar:
            while self.step < last:
                self.step, self._figures = self.step + 1, {}
                with self.timed("step"):
                    yield self.step
                self._end_step(self.step == last)
                shown |= {name: self._figures[name] for name in _ON_THE_BAR if name in self._figures}
                bar.set_postfix(shown, refresh=False)
                bar.update()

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
        self.inputs.family.save_adapter(self.version.fetch(), self.run.path(ADAPTER))
        summary: Record = {"steps": self.step, "adapter": self.run.path(ADAPTER), "first_gap": self.first_gap}
        if self.dev:
            summary |= {"verdict": asdict(self.dev.verdict(self.version)), "best": self.dev.best()}
        return self.run.finish(summary)

    def _end_step(self, last: bool) -> None:
        reporting = self.settings.reporting
        if self.dev and (last or (reporting.dev_every and self.step % reporting.dev_every == 0)):
            self.note({"dev/accuracy": self.dev.during(self.step, self.version, last)})
        self.metrics.log(self.step, self._figures)
        if last or self.step % reporting.checkpoint_every == 0:
            self.metrics.sync()
            self.run.sync(ROLLOUTS)
            checkpoints.save_checkpoint(self.run, self.learners.checkpoint(self.step))
