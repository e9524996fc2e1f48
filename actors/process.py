"""How our own processes run: a job's driver and its actors. A program that only imports us is left as it is."""

import ctypes
import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from actors.spinning import spin_only_when_quiet

OWN_PROCESS = {"EARWITNESS_OWN_PROCESS": "1"}
"""Ray starts our actors with this. Each then prepares itself on importing `actors`, before its arguments load torch."""
OPENMP = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "10000"}
"""Idle threads spin briefly, since waking one is slow, and then sleep. See `spinning` for a busy machine."""
_QUIET_ERRORS = {"RAY_IGNORE_UNHANDLED_ERRORS": "1"}
"""An actor that cannot load fails again on its next call, which reports it. Ray would print it first as well."""
_NO_HUB_KERNELS = {"USE_HUB_KERNELS": "NO"}
"""Loading a model, transformers would download kernels from the hub and run them in place of its own layers."""


def prepare_process() -> None:
    """Call it before torch is imported, which is when OpenMP reads its settings. Variables that are set stay."""
    gc.set_threshold(100_000)  # At the usual 700, collecting takes a fifth of the time of importing torch and PEFT.
    os.environ.update(unless_set(OPENMP) | unless_set(_QUIET_ERRORS) | unless_set(_NO_HUB_KERNELS))
    if OPENMP.items() <= os.environ.items():
        spin_only_when_quiet()


def release_free_memory() -> None:
    """glibc keeps the memory that a backward pass has freed, where no other process can use it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def unless_set(defaults: Mapping[str, str]) -> dict[str, str]:
    """Variables that work together: none of them, if the user has set any."""
    return {} if defaults.keys() & os.environ.keys() else dict(defaults)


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
