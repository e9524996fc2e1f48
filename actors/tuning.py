"""Running trials on Ray Tune, with a ledger as their only lasting record."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from tqdm import tqdm

from actors.compute import CPU_SHARE
from actors.process import environment
from earwitness.errors import UserError
from earwitness.runs.folder import Record
from earwitness.runs.trials import Ledger, Trial

TrialFunction = Callable[[Trial, int | None], Record]
"""It takes a trial on to an epoch, or to its end for None, and gives its `score` there."""
_TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would end the sweep as if it were finished.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A failed trial has no score.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_trials(
    name: str,
    advance: TrialFunction,
    propose: Callable[[Sequence[Trial]], dict[str, Any]],
    ledger: Ledger,
    count: int,
    at_once: int,
    rungs: Sequence[int] = (),
) -> None:
    """Go on until the ledger has `count` trials. At `rungs`, epochs that double, ASHA stops the worse half."""
    search = _Search(propose, ledger)
    if not (left := len(search.again) + count - len(ledger.trials)):
        return
    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    trainable = tune.with_parameters(TrialDriver, advance=advance, rungs=rungs)
    config = tune.TuneConfig(
        search_alg=search,
        scheduler=_scheduler(ledger.trials, rungs) if rungs else None,
        num_samples=left,
        max_concurrent_trials=at_once,
        reuse_actors=True,
        trial_name_creator=lambda trial: f"{name}-{trial.config['number']}",
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment(_TUNE),
        tqdm(desc="Sweeping", total=count, initial=count - left, unit="trial") as bar,
    ):
        unsaved, recorder = tune.CheckpointConfig(checkpoint_at_end=False), _Recorder(ledger, bar.update)
        run = tune.RunConfig(name, scratch, checkpoint_config=unsaved, verbose=0, callbacks=[recorder])
        tune.Tuner(tune.with_resources(trainable, {"cpu": CPU_SHARE}), tune_config=config, run_config=run).fit()


class TrialDriver(tune.Trainable):
    """Each step goes to the next rung and leaves no worker running, so a trial that is stopped there leaks nothing."""

    def setup(self, config: Record, advance: TrialFunction, rungs: Sequence[int]) -> None:
        self.advance, self.rungs = advance, rungs

    def reset_config(self, new_config: Record) -> bool:
        return True

    def step(self) -> Record:
        trial = Trial(**self.config)
        passed = len(trial.results) + self.iteration
        epoch = self.rungs[passed] if passed < len(self.rungs) else None
        try:
            result = self.advance(trial, epoch)
        except UserError as error:
            return {"problem": str(error), "done": True}
        return {"result": result, "score": result["score"]} | ({"epoch": epoch} if epoch else {"done": True})


def _scheduler(earlier: Sequence[Trial], rungs: Sequence[int]) -> ASHAScheduler:
    scheduler = ASHAScheduler("epoch", "score", "max", max_t=2 * rungs[-1], grace_period=rungs[0], reduction_factor=2)
    for trial in earlier:
        stand_in = SimpleNamespace(trial_id=f"earlier-{trial.number}")
        scheduler.on_trial_add(None, stand_in)
        for epoch, result in zip(rungs, trial.results, strict=False):
            scheduler.on_trial_result(None, stand_in, {"epoch": epoch, "score": result["score"]})
    return scheduler


class _Search(Searcher):
    """Trials that were cut short or failed come first, and go on from their own checkpoints."""

    def __init__(self, propose: Callable[[Sequence[Trial]], dict[str, Any]], ledger: Ledger) -> None:
        super().__init__("score", "max")
        self.propose, self.ledger = propose, ledger
        self.again = [trial for trial in ledger.trials if trial.state in ("running", "failed")]

    def suggest(self, trial_id: str) -> dict[str, Any]:
        trials = self.ledger.trials
        if self.again:
            trial = self.again.pop(0)
            trial.state, trial.error = "running", None
        else:
            trials.append(trial := Trial(len(trials), self.propose(trials)))
        return asdict(trial)

    def on_trial_complete(self, trial_id: str, result: Record | None = None, error: bool = False) -> None:
        """The recorder has told the ledger."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the state."""


class _Recorder(tune.Callback):
    def __init__(self, ledger: Ledger, ended: Callable[[], Any]) -> None:
        self.ledger, self.ended = ledger, ended

    def __getstate__(self) -> Record:
        return {}  # Tune pickles its callbacks, and a progress bar cannot be.

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.ledger.save()

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Record, **_: Any) -> None:
        own = self.ledger.trials[trial.config["number"]]
        if "problem" in result:
            own.state, own.error = "failed", result["problem"]
            return
        own.results.append(result["result"])
        if "epoch" in result:
            self.ledger.save()
        else:
            own.state = "complete"

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._end(trial, "stopped", None)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._end(trial, "failed", str(trial.get_error() or "Its actor died."))

    def _end(self, trial: Any, state: Any, error: str | None) -> None:
        own = self.ledger.trials[trial.config["number"]]
        if own.state == "running":
            own.state, own.error = state, error
        self.ledger.save()
        self.ended()
