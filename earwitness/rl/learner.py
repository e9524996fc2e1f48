"""The learner as a loop sees it: ranks that step together. A subclass says where they run."""

import logging
import threading
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from earwitness.data.audio import Clip
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion
from earwitness.rl.examples import Example, Objective
from earwitness.runs.checkpoints import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RankUpdate:
    sums: dict[str, float]
    """Over this rank's tokens."""
    grad_norm: float
    """Of the whole gradient."""
    notices: list[str]


class Learner(ABC):
    @abstractmethod
    def __len__(self) -> int:
        """The number of ranks."""

    @abstractmethod
    def publish(self, adapter: Adapter | None = None) -> AdapterVersion:
        """A new version for the sampler: the present weights, or `adapter`."""

    @abstractmethod
    def prepare(self, clips: Sequence[Clip]) -> None:
        """Start encoding the next update's clips, if the ranks have nothing else to do until then."""

    @abstractmethod
    def _call(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Call a method of `Rank` on the first ranks, each with its own arguments."""

    def update(self, shards: Sequence[Sequence[Example]], objective: Objective, rate: float) -> dict[str, float]:
        """Take one step, with a shard for each rank, and give its metrics."""
        updates: list[RankUpdate] = self._call("update", [(shard, objective, rate) for shard in shards])
        for notice in dict.fromkeys(notice for update in updates for notice in update.notices):
            log.warning(notice)
        sums: Counter[str] = Counter()
        for update in updates:
            sums.update(update.sums)
        return {
            "train/loss": sums["loss"],
            "train/grad_norm": updates[0].grad_norm,
            "train/learning_rate": rate,
            "train/tokens": sum(example.tokens for shard in shards for example in shard),
            **{f"train/{name}": sums[name] / sums["tokens"] for name in ("entropy", "gap", "kl") if name in sums},
        }

    def accelerate(self, probe: Sequence[Example], adapter: Adapter, encode_together: bool) -> list[str]:
        """Have each rank take the accelerated paths that pass its check, and give what was wrong with the others."""
        found = self._call("accelerate", [(probe, adapter, encode_together)] * len(self))
        problems = list(dict.fromkeys(problem for own in found for problem in own))
        for problem in problems:
            log.warning("%s. Going on without it.", problem)
        return problems

    def adapter(self) -> Adapter:
        return self._call("adapter", [()])[0]

    def gap(self, example: Example, adapter: Adapter) -> float:
        return self._call("gap", [(example, adapter)])[0]

    def checkpoint(self, step: int) -> Checkpoint:
        return self._call("checkpoint", [(step,)] * len(self))[0]

    def restore(self, checkpoint: Checkpoint) -> None:
        self._call("restore", [(checkpoint,)] * len(self))


class LocalLearner(Learner):
    """One rank in this process. It holds `turn` while it works, since a sampler shares its weights."""

    def __init__(self, rank: Any, turn: threading.Lock) -> None:
        self.rank, self.turn = rank, turn

    def __len__(self) -> int:
        return 1

    def publish(self, adapter: Adapter | None = None) -> AdapterVersion:
        weights = adapter or self._call("engine_adapter", [()])[0]
        return AdapterVersion(uuid.uuid4().hex, lambda: weights)

    def prepare(self, clips: Sequence[Clip]) -> None:
        """The sampler encodes them, into the same cache."""

    def _call(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        with self.turn:
            return [getattr(self.rank, method)(*arguments[0])]
