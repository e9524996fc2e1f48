"""A job's engines and learners, on resources that are reserved together and a memory plan that fits them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from actors.compute import Compute, Plan, make_plan, with_memory
from actors.engines import build_engine
from actors.placement import Reservation, reserve, supply
from actors.pool import Pool
from actors.recovery import RESTARTS
from earwitness.failures import EngineFault
from earwitness.models.family import Family
from earwitness.models.memory import Workload

log = logging.getLogger(__name__)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Placement:
    plan: Plan
    reservation: Reservation


@contextmanager
def place(
    family: Family, compute: Compute, workload: Workload, engines: int, learners: int = 0, overlap: bool = False
) -> Iterator[Placement]:
    """Reserve devices and plan their memory. No weights load. Leaving the block ends every actor on them."""
    plan = make_plan(compute, engines, learners, overlap, *supply())
    roles = [f"{count} {role}(s)" for role, count in (("engine", engines), ("learner", learners)) if count]
    with reserve(plan.bundles, " and ".join(roles), compute) as reservation:
        memory = reservation.device_memory(plan.engines + plan.learners)
        plan = with_memory(plan, family.sizes, workload, memory, reservation.nodes())
        log.log(logging.INFO if plan.device == "cuda" else logging.DEBUG, describe_memory(plan))
        yield Placement(plan, reservation)


@contextmanager
def start_engines(family: Family, placement: Placement, workload: Workload) -> Iterator[Pool]:
    """Engines with weights of their own. They go on loading while the block begins."""
    plan = placement.plan
    builds = [partial(build_engine, family.model, plan, workload)] * len(plan.engines)
    pool = Pool("engine", builds, placement.reservation, plan.engines, RESTARTS, plan.compute.engine_python, plan.vllm)
    with closing(pool):
        loading = pool.start()
        if plan.shared_gpus:
            pool.fetch(loading)  # vLLM measures free memory as it starts, and fails if a learner moves that.
        yield pool


@contextmanager
def with_fallbacks(start: Callable[[ExitStack, Compute], Result], compute: Compute) -> Iterator[Result]:
    """What `start` gives, from the fastest engine that passes its check. It leaves its actors on the stack."""
    while True:
        with ExitStack() as stack:
            try:
                started = start(stack, compute)
            except EngineFault as fault:
                compute, way = _plainer(compute, fault)
                log.warning("%s\nGoing on with %s.", fault.args[0], way)
                continue
            yield started
            return


def _plainer(compute: Compute, fault: EngineFault) -> tuple[Compute, str]:
    plan = make_plan(compute, 1, 1, False, *supply())
    if plan.vllm and plan.compiled:
        return replace(compute, compile=False), "nothing compiled, and no CUDA graphs"
    if plan.vllm and compute.tensor_parallel == 1:
        plain = replace(compute, engine="transformers", engine_python=None, engine_memory=None)
        return plain, "the transformers engine, which is slower"
    raise fault


def describe_memory(plan: Plan) -> str:
    memory, parts = plan.memory, []
    if plan.shared_weights:
        parts.append("sampling, by the transformers engine, and learning take turns on one copy of the weights")
    elif plan.engines:
        parts.append(f"{memory.engine_peak / 1e9:.2f} GB an engine")
    if plan.learners:
        parts.append(
            f"{memory.learner_peak / 1e9:.2f} GB a learner, with micro-batches of "
            f"{memory.limits.micro_batch_tokens:,} tokens and {memory.recomputed_layers} layers recomputed"
        )
    return f"Memory plan: {'; '.join(parts)}."


def peak_memory(_: Any) -> float:
    """Inside an actor: the most gigabytes that it has held, of its GPU or else of main memory."""
    import resource
    import sys

    import torch

    if torch.cuda.is_available() and torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
