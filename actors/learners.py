"""The learner on Ray: a worker group of ZeRO-2 ranks."""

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
from earwitness.rl.learner import Learner


class RayLearner(Learner):
    def __init__(
        self, model: Model, start: Adapter | LoraSettings, optimizer: Optimizer, seed: int, placement: Placement
    ) -> None:
        self.plan = plan = placement.plan
        builds = [partial(_build, model, start, optimizer, seed, plan)] * len(plan.learners)
        self.pool = Pool("learner", builds, placement.reservation, plan.learners)
        self._preparing: list[ray.ObjectRef] = []
        self.pool.start()
        address = self.pool.ask(0, "listen")
        self._call("join", [(rank, len(self), address) for rank in range(len(self))])

    def __len__(self) -> int:
        return len(self.pool)

    def as_engines(self) -> Pool:
        """Engines that sample from these ranks' own weights, between their updates."""
        return Hosted("engine", self.pool, self.plan.engines)

    def publish(self, adapter: Adapter | None = None) -> AdapterVersion:
        """The present weights go from rank 0 to the engines, not through the driver."""
        return publish(adapter or self.pool.submit(0, "engine_adapter"))

    def prepare(self, clips: Sequence[Clip]) -> None:
        """Which rank gets which clip is not known yet, so each takes them all."""
        if self.plan.compiled and not self.plan.shared_weights:
            self._preparing = self.pool.everywhere("prepare", clips)

    def _call(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        calls = [self.pool.submit(rank, method, *own) for rank, own in enumerate(arguments)]
        preparing, self._preparing = self._preparing, []
        return self.pool.fetch(calls + preparing)[: len(calls)]


def _build(*arguments: Any) -> Any:
    from actors.learner import ZeroRank

    return ZeroRank(*arguments)
