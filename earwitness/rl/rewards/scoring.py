"""A run's rewards, weighted and by name."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from earwitness.errors import UserError, report_or_skip, require
from earwitness.rl.advantages import total_rewards
from earwitness.rl.rewards.built_in import BUILT_IN, BuiltIn
from earwitness.rl.rewards.calls import Call, Runner, name_row
from earwitness.rl.rewards.custom import BatchFunction, Function, TrainerState, columns_of, load, takes_batches
from earwitness.rl.rewards.settings import RewardSettings
from earwitness.rl.rollouts import Rollout
from earwitness.rl.samples import Sample

Groups = Sequence[Sequence[Rollout]]
_DEFAULTS, _START = RewardSettings(), TrainerState()


class Rewards:
    def __init__(
        self,
        weights: Mapping[str, float],
        settings: RewardSettings = _DEFAULTS,
        functions: Mapping[str, Function] | None = None,
        as_single: Callable[[Rollout], Any] = lambda rollout: rollout,
    ) -> None:
        """`weights` is by name: a key of `functions`, a built-in, `package.module:function` or `file.py:function`.

        A function of one argument is given `as_single(rollout)`.
        """
        require("total" not in weights, "`total` is the weighted sum of the rewards. Give yours another name.")
        self.names, self.weights = list(weights), np.array(list(weights.values()), float)
        self.settings, self._as_single, self._runner = settings, as_single, Runner(settings)
        own = _own_functions(self.names, functions or {})
        self._built_in = {name: BUILT_IN[name](settings) for name in self.names if name not in own}
        self._batched = {name: BatchFunction(function) for name, function in own.items() if takes_batches(function)}
        self._single = {name: function for name, function in own.items() if name not in self._batched}
        self._columns = set[str]()

    def check(self, location: str, samples: Sequence[Sample]) -> None:
        """Raise with all that these rows lack. Their columns are noted, so that every batch has all of them."""
        self._columns.update(columns := columns_of(samples))
        problems = [
            f"The reward {name} needs `{parameter}`, and no row has that column. Add it, or rename the parameter. "
            f"The columns are: {', '.join(sorted(columns)) or 'none'}."
            for name, function in self._batched.items()
            for parameter in function.missing(columns)
            if samples
        ]
        problems += [
            f"{name_row(sample)}: the reward {name} needs {lack}"
            for sample in samples
            for name, reward in self._built_in.items()
            if (lack := reward.lacks(sample))
        ]
        report_or_skip(location, problems, samples)

    def __call__(self, groups: Groups, state: TrainerState = _START) -> np.ndarray:
        """[groups, completions, rewards], unweighted, with NaN where a reward gave None. Any thread may call this."""
        built_in, single = list(self._built_in_calls(groups)), list(self._single_calls(groups))
        batched = list(self._batch_calls(groups, state))
        quick, slow = ([c for c in built_in if self._built_in[c.reward].slow == wanted] for wanted in (False, True))
        self._runner.run(here=quick, in_order=single, at_once=batched + slow)
        earned = {
            (call.reward, id(rollout)): value
            for call in (*built_in, *single, *batched)
            for rollout, value in zip(call.rollouts, call.values, strict=True)
        }
        values = [earned[name, id(rollout)] for group in groups for rollout in group for name in self.names]
        return np.array(values, float).reshape(len(groups), len(groups[0]) if groups else 0, len(self.names))

    def means(self, values: np.ndarray) -> dict[str, float]:
        """Over the leading axes of [..., rewards]: the weighted `total`, then each reward that applied anywhere."""
        columns = {"total": total_rewards(values, self.weights)} | {n: values[..., i] for i, n in enumerate(self.names)}
        applied = {name: column for name, column in columns.items() if not np.isnan(column).all()}
        return {"total": 0.0} | {name: float(np.nanmean(column)) for name, column in applied.items()}

    def by_name(self, row: np.ndarray) -> dict[str, float | None]:
        """One completion's rewards, as JSON can hold them."""
        return {name: None if math.isnan(value) else float(value) for name, value in zip(self.names, row, strict=True)}

    def _built_in_calls(self, groups: Groups) -> Iterator[Call]:
        """Equal completions of a prompt are scored once, which also keeps a judge's noise from telling them apart."""
        for group in groups if self._built_in else ():
            alike: dict[tuple[Any, ...], list[Rollout]] = {}
            for rollout in group:
                alike.setdefault((id(rollout.sample), rollout.text, len(rollout.completion.ids)), []).append(rollout)
            for name, reward in self._built_in.items():
                yield from (Call(name, copies, partial(_score, reward, copies[0])) for copies in alike.values())

    def _single_calls(self, groups: Groups) -> Iterator[Call]:
        rollouts = [rollout for group in groups for rollout in group]
        argument = cache(lambda place: self._as_single(rollouts[place]))

        def score(function: Function, place: int) -> Any:
            return function(argument(place))

        for place, rollout in enumerate(rollouts):
            for name, function in self._single.items():
                yield Call(name, [rollout], partial(score, function, place))

    def _batch_calls(self, groups: Groups, state: TrainerState) -> Iterator[Call]:
        if not (self._batched and groups):
            return
        self._columns.update(columns_of(rollout.sample for group in groups for rollout in group))
        columns, size = sorted(self._columns.copy()), self.settings.groups_per_call or len(groups)
        for start in range(0, len(groups), size):
            rollouts = [rollout for group in groups[start : start + size] for rollout in group]
            for name, function in self._batched.items():
                yield Call(name, rollouts, partial(function, rollouts, columns, state), batched=True)


def _own_functions(names: Sequence[str], functions: Mapping[str, Function]) -> dict[str, Function]:
    """All but the built-in ones."""
    own, files = {}, dict[str, dict[str, Any]]()
    for name in names:
        module, _, function = name.rpartition(":")
        if name in functions:
            own[name] = functions[name]
        elif module and function:
            own[name] = load(name, files)
        elif name not in BUILT_IN:
            known = ", ".join({**functions, **BUILT_IN})
            raise UserError(f"There is no reward {name!r}. Give {known}, package.module:function or file.py:function.")
    return own


def _score(reward: BuiltIn, rollout: Rollout) -> float:
    if lack := reward.lacks(rollout.sample):
        raise UserError(f"it needs {lack}")
    return reward.score(rollout)
