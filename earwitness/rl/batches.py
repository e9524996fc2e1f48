"""A step's groups with their rewards, made on a thread of their own so that the next step's can be under way."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from earwitness.data.audio import Clip
from earwitness.models.engine import AdapterVersion
from earwitness.rl.drawing import Drawing
from earwitness.rl.objective import has_advantage
from earwitness.rl.rewards import TrainerState
from earwitness.rl.rollouts import Group, read_group
from earwitness.rl.sampler import Sampler
from earwitness.rl.samples import Sample
from earwitness.rl.task import Task


@dataclass(frozen=True)
class StepBatch:
    groups: list[Group]
    rewards: np.ndarray
    """[groups, completions, rewards]"""
    stale: bool
    """Whether an older version sampled it than the one that it updates."""
    metrics: dict[str, float]
    """Of all that was sampled for it, so that dynamic sampling does not bias them."""


class Batches:
    def __init__(self, task: Task, rows: Sequence[Any], sampler: Sampler, drawing: Drawing) -> None:
        self.task, self.rows, self.sampler, self.drawing = task, rows, sampler, drawing
        self._started: dict[int, Future[StepBatch]] = {}
        self._closed = False

    def start(self, step: int, version: AdapterVersion, stale: bool) -> None:
        """Begin sampling a step, unless that has begun. Steps reach the sampler in the order of these calls."""
        if step in self._started:
            return
        future = self._started[step] = Future()
        first = self._submit(step, 0, version)

        def work() -> None:
            try:
                future.set_result(self._batch(step, first, version, stale))
            except BaseException as error:  # `take` raises it.
                future.set_exception(error)

        threading.Thread(target=work, name=f"step-{step}", daemon=True).start()

    def take(self, step: int) -> StepBatch:
        return self._started.pop(step).result()

    def clips(self, step: int) -> list[Clip]:
        """Those of the step's first round."""
        return [clip for sample in self._samples(step, 0) for clip in sample.clips]

    def close(self) -> None:
        """Steps that are under way draw no further round."""
        self._closed = True

    def _samples(self, step: int, number: int) -> list[Sample]:
        return [self.task.sample(self.rows[index]) for index in self.drawing.indices(step, len(self.rows), number)]

    def _submit(self, step: int, number: int, version: AdapterVersion) -> Callable[[], list[Group]]:
        """Send a round to the sampler now. Calling the result waits for its groups."""
        samples = self._samples(step, number)
        prompts = list(map(self.task.prompt, samples, self.drawing.seeds(step, number)))
        pending = self.sampler.submit(prompts, self.drawing.sampling, version)
        return lambda: list(map(partial(read_group, self.task.family), samples, prompts, pending.result()))

    def _batch(self, step: int, first: Callable[[], list[Group]], version: AdapterVersion, stale: bool) -> StepBatch:
        groups, rewarded, seconds = list[Group](), list[np.ndarray](), 0.0
        progress = TrainerState(step - 1, self.drawing.steps)
        for number in range(self.drawing.rounds):
            drawn = self._submit(step, number, version)() if number else first()
            started = time.perf_counter()
            rewarded.append(self.task.rewards([group.rollouts for group in drawn], progress))
            seconds += time.perf_counter() - started
            groups, rewards = groups + drawn, np.concatenate(rewarded)
            truncated = np.array([[rollout.truncated for rollout in group.rollouts] for group in groups])
            useful = has_advantage(rewards, self.task.rewards.weights, truncated, self.drawing.objective)
            if useful.sum() >= self.drawing.size or self._closed:
                break
        # Flat groups fill what the rounds could not, so that every step has one size.
        kept = np.sort(np.argsort(~useful, kind="stable")[: self.drawing.size])
        lengths = [len(rollout.completion.ids) for group in groups for rollout in group.rollouts]
        metrics = {
            **{f"reward/{name}": mean for name, mean in self.task.rewards.means(rewards).items()},
            "rollout/flat_groups": float(1 - useful.mean()),
            "rollout/length": float(np.mean(lengths)),
            "rollout/tokens": sum(lengths),
            "rollout/cut_off": float(truncated.mean()),
            "time/rewards": seconds,
        } | ({"rollout/rounds": len(rewarded)} if self.drawing.rounds > 1 else {})
        return StepBatch([groups[index] for index in kept], rewards[kept], stale, metrics)


def rollout_records(task: Task, batch: StepBatch, advantages: np.ndarray, count: int) -> list[dict[str, Any]]:
    """Rows of rollouts.jsonl for `count` groups. Those with an advantage come first, as they move the model."""
    records = []
    for index in np.argsort((advantages == 0).all(axis=1), kind="stable")[:count]:
        group = batch.groups[index]
        completions = [
            {
                "text": rollout.text,
                "cut_off": rollout.truncated,
                "rewards": task.rewards.by_name(earned),
                "advantage": float(advantage),
            }
            for rollout, earned, advantage in zip(group.rollouts, batch.rewards[index], advantages[index], strict=True)
        ]
        records.append(task.describe(group.sample) | {"completions": completions})
    return records
