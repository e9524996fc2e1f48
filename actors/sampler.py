"""The sampler on Ray: a pool of engines."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

from actors.pool import Pool
from earwitness.models.engine import AdapterVersion, Completion, Engine, Sampling
from earwitness.models.prompt import Prompt
from earwitness.rl.sampler import Pending

Result = TypeVar("Result")


class RaySampler:
    """Any thread may call `submit` and wait for its result. Close the pool before Ray shuts down."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    def __len__(self) -> int:
        return len(self.pool)

    def map(self, function: Callable[..., Result], batches: Iterable[Any], *args: Any) -> Iterator[Result]:
        return self.pool.map(function, batches, *args)

    def submit(self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None) -> Pending:
        """Each engine gets an equal run of the prompts, in one call."""
        size = max(1, -(-len(prompts) // len(self)))
        runs = (prompts[start : start + size] for start in range(0, len(prompts), size))
        futures = [self.pool.future(rank, roll_out, some, sampling, version) for rank, some in enumerate(runs)]
        return _Runs(self.pool, futures)

    def metrics(self) -> dict[str, float]:
        """Engines that take one call at a time would answer only after their sampling, so they are not asked."""
        if not self.pool.concurrent:
            return {}
        busy, watched = zip(*self.pool.gather("usage"), strict=True)
        return {"time/engines_busy": fmean(busy), "time/engines_watched": fmean(watched)}


@dataclass(frozen=True)
class _Runs:
    pool: Pool
    futures: list[Future[list[list[Completion]]]]

    def result(self) -> list[list[Completion]]:
        return [group for some in self.pool.results(self.futures) for group in some]


def roll_out(
    engine: Engine, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None
) -> list[list[Completion]]:
    """Ray's dashboard names the task after this function."""
    return engine.sample(prompts, sampling, version)
