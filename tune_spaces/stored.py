"""What the sweeps over stored results share: a whole grid, and a cross-validated score beside the best one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from actors.compute import CPU_SHARE, Devices
from earwitness.errors import require
from earwitness.runs.folder import Record, Run
from earwitness.runs.trials import Ledger, Trial
from earwitness.settings import FREE, OUTPUT
from tune_spaces.space import Space, grid, value_of, vary

Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class StoredSweep:
    out: str = field(default="runs/sweep", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI. Repeat the command to resume."""
    folds: int = 5
    """The number of folds for the cross-validated score. A recording's queries or questions stay in one fold."""
    seed: int = 0
    """The seed that deals recordings into folds."""
    compute: Devices = field(default_factory=Devices, metadata=FREE)

    def __post_init__(self) -> None:
        require(self.folds >= 2 and self.seed >= 0, "--folds must be 2 or more, and --seed 0 or more.")

    def unused(self) -> dict[str, str]:
        names = ["compute.stall_minutes"] + ["compute.device"] * (self.compute.device == "cuda")
        return dict.fromkeys(names, "in a sweep that runs no model")


def deal_folds(items: Sequence[Item], recording: Callable[[Item], str], settings: StoredSweep) -> list[list[Item]]:
    names = sorted({recording(item) for item in items})
    require(len(names) >= settings.folds, f"{len(names)} recording(s) cannot fill {settings.folds} folds. Give more.")
    fold_of = dict(
        zip(names, np.random.default_rng(settings.seed).permutation(len(names)) % settings.folds, strict=True)
    )
    return [[item for item in items if fold_of[recording(item)] == fold] for fold in range(settings.folds)]


def search_grid(
    run: Run, name: str, settings: StoredSweep, space: Space, measure: Callable[[Any], Record], sizes: Sequence[int]
) -> tuple[Ledger, Record]:
    """`measure(settings)` gives the `score` and that of each of the `folds`, whose `sizes` are given.

    The settings as they were given go first, so that only a better score replaces them.
    """
    from actors.cluster import connect
    from actors.placement import reserve
    from actors.tuning import run_trials

    given = {setting: value_of(settings, setting) for setting in space}
    points, ledger = [given, *(point for point in grid(space) if point != given)], Ledger(run)
    with connect():
        with reserve([{"CPU": CPU_SHARE}], "Trials", settings.compute):
            pass  # Tune would wait without end for room.
        evaluate = partial(_measure_at, measure, settings)
        # A trial ends sooner than an actor starts, so Tune would cancel a second actor and start another each time.
        run_trials(name, evaluate, lambda trials: points[len(trials)], ledger, len(points), at_once=1)
    failed = [trial for trial in ledger.trials if trial.state != "complete"]
    require(not failed, f"{len(failed)} trial(s) failed. The first error was:\n{failed and failed[0].error}")
    by_fold = np.array([trial.results[-1]["folds"] for trial in ledger.trials])
    return ledger, {"as_given": ledger.trials[0].score, "cross_validated": cross_validate(by_fold, np.array(sizes))}


def cross_validate(scores: np.ndarray, sizes: np.ndarray) -> float:
    """From [points, folds] means: each fold is scored at the point that did best on the others."""
    sums = scores * sizes
    chosen = (sums.sum(axis=1, keepdims=True) - sums).round(6).argmax(axis=0)
    return float(sums[chosen, np.arange(len(sizes))].sum() / sizes.sum())


def _measure_at(measure: Callable[[Any], Record], settings: Any, trial: Trial, _: int | None) -> Record:
    return measure(vary(settings, trial.point))
