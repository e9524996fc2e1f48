"""The learner as the driver sees it: a group of ranks that step together."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import ray
from ray.util.placement_group import PlacementGroup

from actors.compute import Plan
from actors.engines import publish
from actors.learner import Learner
from actors.pool import Pool, fetch
from earwitness.adapters import Adapter, LoraSettings
from earwitness.checkpoints import Checkpoint
from earwitness.engine import AdapterVersion
from earwitness.models.family import Model
from earwitness.optimizer import Optimizer
from earwitness.qa.examples import Example, Objective


class Learners:
    def __init__(
        self,
        model: Model,
        start: Adapter | LoraSettings,
        optimizer: Optimizer,
        seed: int,
        plan: Plan,
        group: PlacementGroup,
    ) -> None:
        builds = [partial(Learner, model, start, plan, seed)] * len(plan.learners)
        self.pool = Pool("learner", builds, group, plan.learners)
        self.pool.start()
        address = fetch(self.pool.submit(0, Learner.listen))
        fetch([self.pool.submit(rank, Learner.join, rank, len(self), address, optimizer) for rank in range(len(self))])

    def __len__(self) -> int:
        return len(self.pool)

    def update(self, shards: Sequence[Sequence[Example]], objective: Objective, rate: float) -> dict[str, float]:
        """Take one step, with a shard for each rank, and give its metrics."""
        ranks = fetch([self.pool.submit(n, Learner.update, shard, objective, rate) for n, shard in enumerate(shards)])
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
        return publish(self.pool.submit(0, Learner.adapter))

    def gap(self, example: Example, adapter: Adapter) -> float:
        return fetch(self.pool.submit(0, Learner.gap, example, adapter))

    def checkpoint(self, step: int) -> Checkpoint:
        return fetch(self.pool.everywhere(Learner.checkpoint, step))[0]

    def restore(self, checkpoint: Checkpoint) -> None:
        fetch(self.pool.everywhere(Learner.restore, ray.put(checkpoint)))
