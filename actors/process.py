"""How our own processes run: a job's driver and its actors. A program that only imports us is left as it is."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

OWN_PROCESS = {"EARWITNESS_OWN_PROCESS": "1"}
"""Ray starts our actors with this. Each then prepares itself on importing `actors`, before its arguments load torch."""
OPENMP = {"OMP_WAIT_POLICY": "PASSIVE"}
"""Idle threads would spin, and beside other work take the time of the very thread that they wait for."""
_LIBRARIES = {
    # An actor that cannot load fails again on its next call, which reports it. Ray would print it first as well.
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",
    # Loading a model, transformers would download kernels from the hub and run them in place of its own layers.
    "USE_HUB_KERNELS": "NO",
}


def prepare_process() -> None:
    """Call it before torch is imported, which is when OpenMP reads its settings. Variables that are set stay."""
    gc.set_threshold(100_000)  # At the usual 700, collecting takes a fifth of the time of importing torch and PEFT.
    os.environ.update(unless_set(OPENMP | _LIBRARIES))


def unless_set(defaults: Mapping[str, str]) -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these for the length of the block. Whatever else the block sets is undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
