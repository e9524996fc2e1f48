"""Temporary."""

from contextlib import contextmanager
from types import SimpleNamespace

from actors.workers import place, start_engines
from earwitness.memory import Workload


@contextmanager
def hire(model, compute, tokens, rank, engines):  # type: ignore
    family, workload = model.open(), Workload(1024, 64, lora_rank=rank, context_tokens=tokens)
    with place(family, compute, workload, engines) as placement, start_engines(family, placement, workload) as pool:
        yield SimpleNamespace(engines=pool)
