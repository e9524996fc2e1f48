"""A user's own rewards: finding them by name, and calling those in TRL's batch signature as TRL does."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from earwitness.errors import UserError, require
from earwitness.failures import one_line
from earwitness.rl.rollouts import Rollout
from earwitness.rl.samples import Sample

Function = Callable[..., Any]


@dataclass(frozen=True)
class TrainerState:
    """What a batch reward can read of transformers' class of this name."""

    global_step: int = 0
    """The updates before the step that is being rewarded."""
    max_steps: int = 1


_OF_ROLLOUT: dict[str, Callable[[Rollout], Any]] = {
    "prompts": lambda rollout: rollout.sample.chat(),
    "completions": lambda rollout: [{"role": "assistant", "content": rollout.text}],
    "completion_ids": lambda rollout: list(rollout.completion.ids),
}
_OF_SAMPLE: dict[str, Callable[[Sample], Any]] = {
    "solution": lambda sample: sample.reference,
    "messages": lambda sample: sample.chat(),
    "audios": lambda sample: [clip.path for clip in sample.clips],
}
"""Columns that the reader of rows has taken apart."""
_LOGGERS = ("log_metric", "log_extra")
_ALWAYS = (*_OF_ROLLOUT, "messages", "audios", "trainer_state", *_LOGGERS)


def load(name: str, files: dict[str, dict[str, Any]]) -> Function:
    """`package.module:function` or `file.py:function`. `files` keeps each file's globals, so that it runs once."""
    module, _, function = name.rpartition(":")
    try:
        if module.endswith(".py") and module not in files:
            files[module] = runpy.run_path(module)
        reward = files[module][function] if module in files else pkgutil.resolve_name(name)
    except Exception as error:  # Loading runs the user's code.
        raise UserError(f"Cannot load the reward {name}: {one_line(error)}. Check its name and its code.") from error
    require(callable(reward), f"The reward {name} is not a function.")
    require(not inspect.isclass(reward), f"The reward {name} is a class. Make an instance in its file, and name that.")
    return reward


def takes_batches(function: Function) -> bool:
    """Whether it names one of TRL's arguments, or cannot be called with one argument."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some compiled functions have none.
        return False
    try:
        signature.bind(None)
    except TypeError:
        return True
    return not signature.parameters.keys().isdisjoint(_OF_ROLLOUT)


def columns_of(samples: Iterable[Sample]) -> set[str]:
    columns = set[str]()
    for sample in samples:
        columns.update(sample.columns, () if sample.reference is None else ("solution",))
    return columns


class BatchFunction:
    def __init__(self, function: Function) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.function = function
        self._named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        self._takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)

    def missing(self, columns: Collection[str]) -> list[str]:
        """Its required parameters that nothing supplies."""
        required = (name for name, parameter in self._named.items() if parameter.default is parameter.empty)
        return [name for name in required if name not in columns and name not in _ALWAYS]

    def __call__(self, rollouts: Sequence[Rollout], columns: Collection[str], state: TrainerState) -> Any:
        names = (name for name in (*_ALWAYS, *columns) if self._takes_any or name in self._named)
        keywords = {name: _argument(name, rollouts, state) for name in names}
        positional = [keywords.pop(name, p.default) for name, p in self._named.items() if p.kind == p.POSITIONAL_ONLY]
        return self.function(*positional, **keywords)


def _argument(name: str, rollouts: Sequence[Rollout], state: TrainerState) -> Any:
    if name == "trainer_state":
        return state
    if name in _LOGGERS:
        return lambda *_, **__: None
    if name in _OF_ROLLOUT:
        return list(map(_OF_ROLLOUT[name], rollouts))
    return [_cell(name, rollout.sample) for rollout in rollouts]


def _cell(name: str, sample: Sample) -> Any:
    cell = sample.columns.get(name)
    return _OF_SAMPLE[name](sample) if cell is None and name in _OF_SAMPLE else cell
