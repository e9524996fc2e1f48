"""A job's engines and learners, on resources that are reserved together."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from actors.compute import Compute, Plan, make_plan
from actors.engines import build_engine
from actors.placement import Reservation, reserve, supply
from actors.pool import Pool
from actors.recovery import RESTARTS
from earwitness.models.family import Model


@dataclass(frozen=True)
class Crew:
    plan: Plan
    reservation: Reservation
    engines: Pool


@contextmanager
def hire(
    model: Model,
    compute: Compute,
    max_tokens: int,
    lora_rank: int | None,
    engines: int,
    learners: int = 0,
    overlap: bool = False,
) -> Iterator[Crew]:
    """Start the engines, and keep seats for `learners`. Leaving the block ends every actor on those seats."""
    plan = make_plan(compute, engines, learners, overlap, *supply())
    purpose = f"{engines} engine(s)" + (f" and {learners} learner(s)" if learners else "")
    with ExitStack() as stack:
        reservation = stack.enter_context(reserve(plan.bundles, purpose, compute))
        builds = [partial(build_engine, model, plan, max_tokens, lora_rank)] * engines
        pool = Pool("engine", builds, reservation, plan.engines, RESTARTS, compute.engine_python)
        loading = stack.enter_context(closing(pool)).start()
        if plan.shared_gpus:
            pool.fetch(loading)  # vLLM measures free memory as it starts, and fails if a learner moves that.
        yield Crew(plan, reservation, pool)


def peak_memory(_: Any) -> float:
    """Inside an actor: the most gigabytes that it has held, of its GPU or else of main memory."""
    import resource
    import sys

    import torch

    if torch.cuda.is_available() and torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
