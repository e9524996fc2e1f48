"""Analyzers as pools of actors. They live only while they work, so their GPUs are free for the engines."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial

from tqdm import tqdm

from actors.compute import CPU_SHARE, Compute, Slot
from actors.placement import reserve, supply
from actors.pool import Pool
from actors.recovery import RESTARTS, Lost
from earwitness.errors import UserError, require
from earwitness.tagger.catalog import Finding, Request, Spec, analyze

BATCH = 8
GPU_SHARE = 0.2
"""One actor of each of the five analyzers fits one GPU."""


def run_analyzers(
    work: Mapping[Spec, Sequence[Request]], actors: int, compute: Compute
) -> Iterator[tuple[Spec, Request, Finding]]:
    """All of them load before any runs, so that one that cannot load wastes no time."""
    cpus, gpus = supply()
    device = compute.device_given(gpus)
    share = GPU_SHARE if device == "cuda" else 0
    bundles = [{"CPU": CPU_SHARE} | ({"GPU": share} if share else {})] * (len(work) * actors)
    with ExitStack() as stack:
        reservation = stack.enter_context(reserve(bundles, f"{len(bundles)} analyzer(s)", compute))
        pools = {}
        for number, spec in enumerate(work):
            slots = [Slot(number * actors + rank, share, max(1, int(cpus // actors))) for rank in range(actors)]
            pool = Pool(spec.name, [partial(spec.load, device)] * actors, reservation, slots, RESTARTS)
            pools[spec] = stack.enter_context(closing(pool))
        _load(pools)
        for spec, requests in work.items():
            batches = (requests[start : start + BATCH] for start in range(0, len(requests), BATCH))
            findings = (finding for batch in pools[spec].map(analyze, batches) for finding in batch)
            for request, finding in zip(tqdm(requests, f"Analyzing: {spec.name}", unit="clip"), findings, strict=True):
                yield spec, request, finding


def _load(pools: Mapping[Spec, Pool]) -> None:
    """List all that fail, so that one round of fixes is enough."""
    failures = {}
    for spec, loading in [(spec, pool.start()) for spec, pool in pools.items()]:
        try:
            pools[spec].fetch(loading)
        except Lost:
            raise
        except UserError as error:
            failures[spec] = str(error)
    lines = list(failures.values())
    if len(failures) > 1:
        routes = " ".join(route for spec in failures for route in spec.routes)
        lines.append(f"To leave out all {len(failures)}: --analyzers.without {routes}")
    require(not failures, "\n\n".join(lines))
