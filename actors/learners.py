"""The learner as the driver sees it: a group of ranks that step together."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray

from actors.engines import publish
from actors.pool import Hosted, Pool
from actors.workers import Placement
from earwitness.data.audio import Clip
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.engine import AdapterVersion
from earwitness.models.family import Model
from earwitness.optimizer import Optimizer
from earwitness.rl.examples import Example, Objective
from earwitness.runs.checkpoints import Checkpoint

log = logging.getLogger(__name__)


class Learners:
    def __init__(
        self, model: Model, start: Adapter | LoraSettings, optimizer: Optimizer, seed: int, placement: Placement
    ) -> None:
        self.plan = plan = placement.plan
        builds = [partial(_build, model, start, plan, seed)] * len(plan.learners)
        self.pool = Pool("learner", builds, placement.reservation, plan.learners)
        self.pool.start()
        address = self.pool.ask(0, "listen")
        self.pool.fetch([self.pool.submit(n, "join", n, len(self), address, optimizer) for n in range(len(self))])
        self._preparing: list[ray.ObjectRef] = []

    def __len__(self) -> int:
        return len(self.pool)

    def as_engines(self) -> Pool:
        """Engines that sample from these ranks' own weights, between their updates."""
        return Hosted("engine", self.pool, self.plan.engines)

    def accelerate(self, probe: Sequence[Example], adapter: Adapter) -> list[str]:
        """Have each rank take the accelerated paths that pass its check, and give what was wrong with the others."""
        problems = list(
            dict.fromkeys(problem for own in self.pool.gather("accelerate", probe, adapter) for problem in own)
        )
        for problem in problems:
            log.warning("%s. Going on without it.", problem)
        return problems

    def prepare(self, clips: Sequence[Clip]) -> None:
        """Start encoding the next update's clips. Which rank gets which is not known yet, so each takes them all."""
        if self.plan.compiled and not self.plan.shared_weights:
            self._preparing = self.pool.everywhere("prepare", clips)

    def update(self, shards: Sequence[Sequence[Example]], objective: Objective, rate: float) -> dict[str, float]:
        """Take one step, with a shard for each rank, and give its metrics."""
        updates = [self.pool.submit(rank, "update", shard, objective, rate) for rank, shard in enumerate(shards)]
        self.pool.fetch(self._preparing)
        ranks, notices = zip(*self.pool.fetch(updates), strict=True)
        for notice in dict.fromkeys(notice for own in notices for notice in own):
            log.warning(notice)
        sums: Counter[str] = Counter()
        for own in ranks:
            sums.update(own)
        return {
            "train/loss": sums["loss"],
            "train/grad_norm": ranks[0]["grad_norm"],
            "train/learning_rate": rate,
            "train/tokens": sum(example.tokens for shard in shards for example in shard),
            **{f"train/{name}": sums[name] / sums["tokens"] for name in ("entropy", "gap", "kl") if name in sums},
        }

    def publish(self) -> AdapterVersion:
        """The present adapter. It goes from rank 0 to the engines, not through the driver."""
        return publish(self.pool.submit(0, "engine_adapter"))

    def adapter(self) -> Adapter:
        return self.pool.ask(0, "adapter")

    def gap(self, example: Example, adapter: Adapter) -> float:
        return self.pool.ask(0, "gap", example, adapter)

    def checkpoint(self, step: int) -> Checkpoint:
        return self.pool.gather("checkpoint", step)[0]

    def restore(self, checkpoint: Checkpoint) -> None:
        self.pool.gather("restore", ray.put(checkpoint))


def _build(*arguments: Any) -> Any:
    from actors.learner import Learner

    return Learner(*arguments)
