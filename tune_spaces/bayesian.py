"""Optuna's next point. It is a function of the trials so far, so a resumed sweep needs no stored searcher."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from earwitness.runs.trials import Trial
from earwitness.schedule import derive_seed
from tune_spaces.space import Point, Range, Space, value_of

RANDOM_TRIALS = 5


def propose(space: Space, settings: Any, trials: Sequence[Trial]) -> Point:
    """A trial that was stopped early counts with the score that it had reached."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=derive_seed(settings.seed, len(trials)), n_startup_trials=RANDOM_TRIALS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    distributions = {name: _distribution(values, value_of(settings, name)) for name, values in space.items()}
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    for trial in trials:
        if trial.state in ("complete", "stopped"):
            params = trial.point | {name: values.index(trial.point[name]) for name, values in lists.items()}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=trial.score))
    suggested = study.ask(distributions).params
    return suggested | {name: values[suggested[name]] for name, values in lists.items()}


def _distribution(values: Range | list[Any], present: Any) -> BaseDistribution:
    """Optuna sees a listed value's position, since a value may itself be a list."""
    if isinstance(values, list):
        ordered = all(type(value) in (int, float) for value in values) and values == sorted(values)
        return IntDistribution(0, len(values) - 1) if ordered else CategoricalDistribution(range(len(values)))
    if isinstance(present, int):
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)
