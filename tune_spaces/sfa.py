"""Tune SFABD's augmentation, or any other training setting. Each trial is a Ray Train run."""

import dataclasses
import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from actors.compute import CPU_SHARE
from earwitness.data.uploads import as_submitted
from earwitness.errors import require
from earwitness.runs.folder import Record, Run
from earwitness.runs.trials import Ledger, Trial
from earwitness.settings import FREE, OUTPUT, used_values
from trainers.moments.settings import SfabdTraining
from tune_spaces.outcome import OUTPUTS, conclude
from tune_spaces.space import Point, read_space, vary

SPACE = {f"sfabd.{name}": {"low": 0.0, "high": 1.0} for name in ("augment", "halve")}
TRAINING = [each.name for each in dataclasses.fields(SfabdTraining)]
SAME_FOR_ALL = ("out", "dev", "best_by", "workers", "compute", "keep_checkpoints", "tracking")
RUNS, FEATURES = "trials", "features"


@dataclass(frozen=True, kw_only=True)
class Settings(SfabdTraining):
    out: str = field(default="runs/sweep_sfa", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI that every worker can reach. Repeat the command to resume."""
    space: dict[str, Any] = field(default_factory=SPACE.copy)
    """The values to try for any training setting, each as a list or as {low, high} with an optional step or log."""
    trials: int = 16
    """The number of trials, each at one point of the search space."""
    stop_from_epoch: int | None = 3
    """At this epoch, and at each doubling of it, a trial in the worse half stops; null stops none."""
    at_once: int | None = field(default=None, metadata=FREE)
    """Trials that run side by side: by default as many as the GPUs hold, or one on CPUs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.train and self.dev, "Give --train, and --dev to score the trials on.")
        counts = (count for count in (self.trials, self.stop_from_epoch, self.at_once) if count is not None)
        require(min(counts) >= 1, "--trials, --stop_from_epoch and --at_once must be 1 or more.")

    @property
    def rungs(self) -> list[int]:
        doublings = range(self.epochs.bit_length()) if self.stop_from_epoch else ()
        return [epoch for n in doublings if (epoch := (self.stop_from_epoch or 0) << n) < self.epochs]


def sweep(settings: Settings) -> Record:
    space = read_space(settings.space, settings, [name for name in TRAINING if name not in SAME_FOR_ALL])

    from actors.cluster import connect
    from actors.tuning import run_trials
    from trainers.moments.inputs import RetrievalInputs
    from tune_spaces.bayesian import propose

    inputs = RetrievalInputs.load(settings)
    with Run.open("sweep sfa", settings, inputs.hashes, (*OUTPUTS, RUNS), inputs.format_1) as run:
        if run.summary:
            return run.summary
        ledger = Ledger(run)
        with connect():
            at_once = trials_at_once(settings)
            inputs.prepare(training_settings(settings, 0, {}))  # Features are made once, and bad input shows now.
            evaluate, next_point = partial(train, settings), partial(propose, space, settings)
            run_trials("sfa", evaluate, next_point, ledger, settings.trials, at_once, settings.rungs)
        best = training_settings(settings, ledger.best().number, ledger.best().point)
        config = {name: value for name, value in used_values(best, as_submitted).items() if name != "out"}
        return conclude(run, ledger, " + ".join(settings.best_by), config, {"model": f"{best.out}/model"})


def train(settings: Settings, trial: Trial, until: int | None) -> Record:
    from trainers.moments.pipeline import train_retrieval

    own = training_settings(settings, trial.number, trial.point)
    best = train_retrieval("sfabd_train", own, until)["best"]
    return {"epoch": min(until or own.epochs, own.epochs), "score": sum(best[name] for name in own.best_by)}


def training_settings(settings: Settings, number: int, point: Point) -> SfabdTraining:
    """Trials with one encoder share a folder of features."""
    own = vary(SfabdTraining(**{name: getattr(settings, name) for name in TRAINING}), point)
    encoder = hashlib.sha256(repr((own.encoder, own.encoding, own.init)).encode()).hexdigest()[:8]
    features = own.features or [f"{settings.out}/{FEATURES}/{encoder}"]
    return replace(own, out=f"{settings.out}/{RUNS}/{number}", features=features)


def trials_at_once(settings: Settings) -> int:
    """Tune reserves only a trial's driver, and Train its workers, so too many drivers would starve the workers."""
    from actors.placement import reserve, supply, worker_resources

    device, each = worker_resources(settings.compute)
    cpus, gpus = supply()
    with reserve([{"CPU": CPU_SHARE}, *[each] * settings.workers], "A trial's driver and workers", settings.compute):
        room = cpus // (CPU_SHARE * (1 + settings.workers))
    if device == "cuda":
        room = min(room, gpus // settings.workers)
    return max(1, int(min(room, settings.at_once or (room if device == "cuda" else 1))))
