"""The learner as the driver sees it: a group of ranks that step together."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray

from actors.crew import Crew
from actors.engines import publish
from actors.pool import Pool
from earwitness.adapters import Adapter, LoraSettings
from earwitness.checkpoints import Checkpoint
from earwitness.engine import AdapterVersion
from earwitness.models.family import Model
from earwitness.optimizer import Optimizer
from earwitness.qa.examples import Example, Objective


class Learners:
    def __init__(
        self, model: Model, start: Adapter | LoraSettings, optimizer: Optimizer, seed: int, crew: Crew
    ) -> None:
        builds = [partial(_build, model, start, crew.plan, seed)] * len(crew.plan.learners)
        self.pool = Pool("learner", builds, crew.reservation, crew.plan.learners)
        self.pool.start()
        address = self.pool.ask(0, "listen")
        self.pool.fetch([self.pool.submit(n, "join", n, len(self), address, optimizer) for n in range(len(self))])

    def __len__(self) -> int:
        return len(self.pool)

    def update(self, shards: Sequence[Sequence[Example]], objective: Objective, rate: float) -> dict[str, float]:
        """Take one step, with a shard for each rank, and give its metrics."""
        updates = [self.pool.submit(rank, "update", shard, objective, rate) for rank, shard in enumerate(shards)]
        ranks = self.pool.fetch(updates)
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
        return publish(self.pool.submit(0, "adapter"))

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
