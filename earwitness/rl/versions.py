"""Adapter versions. Which one samples which step is fixed, so a run is repeatable however its actors are timed."""

import logging
from dataclasses import replace
from functools import cached_property

from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion
from earwitness.rl.learner import Learner
from earwitness.runs.checkpoints import latest_checkpoint, save_checkpoint
from earwitness.runs.folder import Run

log = logging.getLogger(__name__)


class Versions:
    """Version n holds the weights after n updates. Step n + 1 + `lag` is sampled by it."""

    def __init__(self, run: Run, learner: Learner, lag: int = 0) -> None:
        """This restores the learner from the run's last checkpoint, if it has one."""
        self.run, self.learner, self.lag = run, learner, lag
        self._kept: dict[int, AdapterVersion] = {}
        if checkpoint := latest_checkpoint(run):
            log.info("Resuming after step %d.", checkpoint.step)
            learner.restore(checkpoint)
            for number in checkpoint.notes.get("versions", ()):
                older = Adapter(checkpoint.notes["alpha"], checkpoint.part(f"version-{number}"))
                self._kept[number] = learner.publish(older)
        self.publish(checkpoint.step if checkpoint else 0)

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return max(self._kept)

    @property
    def latest(self) -> AdapterVersion:
        return self._kept[self.step]

    def publish(self, step: int) -> None:
        """Call this after each update."""
        self._kept = {number: version for number, version in self._kept.items() if number >= step - self.lag}
        self._kept[step] = self.learner.publish()

    def sampling(self, step: int) -> tuple[AdapterVersion, bool]:
        """The version that samples `step`, and whether it is older than the weights that the step updates."""
        number = max(min(self._kept), step - 1 - self.lag)
        return self._kept[number], number < step - 1

    def save(self, keep: int | None) -> None:
        """A checkpoint also holds the older versions that have yet to sample a step."""
        checkpoint = self.learner.checkpoint(self.step)
        older = {number: version.fetch() for number, version in self._kept.items() if number < self.step}
        tensors = {f"version-{n}/{name}": x for n, adapter in older.items() for name, x in adapter.weights.items()}
        notes = checkpoint.notes | {"versions": list(older), "alpha": self._alpha}
        save_checkpoint(self.run, replace(checkpoint, tensors=checkpoint.tensors | tensors, notes=notes), keep)

    @cached_property
    def _alpha(self) -> float:
        return self.learner.adapter().alpha
