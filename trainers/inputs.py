"""What a training run reads, all checked before any weights load."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from earwitness.data import digests
from earwitness.errors import report_or_skip
from earwitness.models.adapters import Adapter
from earwitness.models.family import Family, open_model
from earwitness.problems import load_together
from earwitness.qa import contents, format_1
from earwitness.qa.loading import load_questions
from earwitness.qa.mining import is_reservoir
from earwitness.qa.prompts import PromptSettings
from earwitness.qa.questions import Question
from earwitness.qa.rewards import CHOICE_REWARDS, as_attempt
from earwitness.qa.task import MultipleChoice
from earwitness.rl.rewards import Rewards, rewards_digest
from earwitness.rl.samples import Sample, load_samples, samples_digest
from earwitness.rl.task import Task
from earwitness.runs.folder import Record, Run
from trainers.adqa_settings import ChoiceSettings, GdpoSettings, SftSettings
from trainers.conclusion import EXTENSION, OUTPUTS
from trainers.settings import LoopSettings, RewardedSettings, SupervisedSettings

log = logging.getLogger(__name__)
Row = TypeVar("Row")
Functions = Mapping[str, Callable[..., Any]]
"""Rewards that have no file, by name."""


@dataclass(frozen=True)
class Inputs:
    task: Task
    adapter: Adapter | None
    digests: Record
    format_1: Callable[[], Record] | None = None

    @classmethod
    def load(cls, settings: LoopSettings, functions: Functions | None = None) -> "Inputs":
        assert settings.model
        rewards = load_rewards(settings, functions)
        family = open_model(settings.model, settings.prompt.time_markers)
        family.require_adapters()
        adapter = family.load_adapter(settings.adapter)
        known = model_digests(family, adapter) | _reward_digests(settings, functions or {})
        if not isinstance(settings, ChoiceSettings):
            chat = _chat_task(family, rewards, settings)
            return cls(chat, adapter, known | {"train": samples_digest(chat.train), "dev": samples_digest(chat.dev)})
        task = choice_task(family, rewards, settings, *load_splits(settings, family))
        splits = {"train": task.train, "dev": task.dev}
        if set(rewards.names) - set(CHOICE_REWARDS):
            known["columns"] = contents.columns_digest([*task.train, *task.dev])
        return cls(
            task,
            adapter,
            known | question_digests(**splits),
            lambda: model_hashes(family, adapter) | question_hashes(task.answering.prompt, **splits),
        )

    def open_run(self, settings: LoopSettings) -> AbstractContextManager[Run]:
        return Run.open(settings.job, settings, self.digests, OUTPUTS, self.format_1, EXTENSION)


def load_rewards(settings: LoopSettings, functions: Functions | None = None) -> Rewards:
    if not isinstance(settings, RewardedSettings) or "rewards" in settings.unused():
        return Rewards({})
    options = replace(settings.reward, length_limit=settings.reward.length_limit or settings.sampling.max_tokens)
    if isinstance(settings, ChoiceSettings):
        return Rewards(settings.rewards, options, CHOICE_REWARDS | dict(functions or {}), as_attempt)
    return Rewards(settings.rewards, options, functions)


def choice_task(
    family: Family, rewards: Rewards, settings: ChoiceSettings, train: Sequence[Question], dev: Sequence[Question]
) -> MultipleChoice:
    mines = isinstance(settings, GdpoSettings) and settings.mine and not is_reservoir(train)
    task = MultipleChoice(
        family=family,
        train=train,
        dev=dev,
        rewards=rewards,
        settings=settings.prompt,
        max_tokens=settings.sampling.max_tokens,
        answering=settings.answering,
        mining=settings.mining if mines and isinstance(settings, GdpoSettings) else None,
        reasoning=isinstance(settings, SftSettings) and settings.learn == "reasoning",
    )
    if task.reasoning:
        task.check_reasoning(str(settings.train))
    if set(rewards.names) - set(CHOICE_REWARDS):
        files = ((settings.train, train), (settings.dev, dev))
        load_together(partial(rewards.check, str(name), list(map(task.sample, rows))) for name, rows in files if rows)
    return task


def load_splits(settings: ChoiceSettings, family: Family | None) -> tuple[list[Question], list[Question]]:
    def load(location: str, skip_bad: bool) -> list[Question]:
        options = settings.prompt, settings.audio_root, True, skip_bad, settings.answer_format
        return load_questions(location, family, *options)

    return _train_and_dev(settings, load)


def _chat_task(family: Family, rewards: Rewards, settings: LoopSettings) -> Task:
    def load(location: str, skip_bad: bool) -> list[Sample]:
        return load_samples(location, family, settings.prompt, settings.audio_root, skip_bad)

    train, dev = _train_and_dev(settings, load)
    limit, supervised = settings.sampling.max_tokens, isinstance(settings, SupervisedSettings)
    task = Task(family=family, train=train, dev=dev, rewards=rewards, settings=settings.prompt, max_tokens=limit)
    if supervised:
        problems = [(sample, _unteachable(task, sample)) for sample in train]
        said = [f"{sample.place}: {problem}" for sample, problem in problems if problem]
        sound = [sample for sample, problem in problems if not problem]
        task.train = report_or_skip(str(settings.train), said, sound, settings.skip_bad)
    rewarded = ((settings.train, [] if supervised else train), (settings.dev, dev))
    load_together(partial(rewards.check, str(name), rows) for name, rows in rewarded if rows)
    return task


def _unteachable(task: Task, sample: Sample) -> str | None:
    if sample.reference is None:
        return "there is no reply to learn. End its messages with the assistant's, or give a `solution`."
    # A token is a byte or more, so most replies can be seen to fit with no tokenising.
    if 3 * len(sample.reference.encode(errors="replace")) >= task.max_tokens < (length := len(task.target(sample))):
        return f"its reply takes {length} tokens. Raise --sampling.max_tokens to that."
    return None


def _train_and_dev(settings: LoopSettings, load: Callable[[str, bool], list[Row]]) -> tuple[list[Row], list[Row]]:
    """Dev rows are never skipped: the verdict is over all of them."""
    files = ((settings.train, settings.skip_bad), (settings.dev, False))
    train, *dev = load_together(partial(load, name, skip_bad) for name, skip_bad in files if name)
    if not dev:
        log.warning("With no --dev there will be no verdict.")
    return train, dev[0] if dev else []


def _reward_digests(settings: LoopSettings, functions: Functions) -> Record:
    if not isinstance(settings, RewardedSettings):
        return {}
    own = {name: _code_digest(function) for name, function in functions.items()}
    return {"rewards": rewards_digest(settings.rewards)} | ({"functions": own} if own else {})


def _code_digest(function: Callable[..., Any]) -> str:
    """One that was typed at a plain prompt has no source, and is known by its name."""
    code = function if inspect.isroutine(function) else type(function)
    try:
        return digests.of_values(inspect.getsource(code))
    except (OSError, TypeError):
        return code.__qualname__


def model_digests(family: Family, adapter: Adapter | None) -> Record:
    return {"model": family.model.source.revision, "adapter": adapter.fingerprint if adapter else None}


def question_digests(**files: Sequence[Question]) -> Record:
    return {setting: contents.of_questions(questions) for setting, questions in files.items()}


def model_hashes(family: Family, adapter: Adapter | None) -> Record:
    """As a run of format 1 has them."""
    return model_digests(family, adapter) | {"model": format_1.of_model(family.model.source)}


def question_hashes(prompt: PromptSettings, **files: Sequence[Question]) -> Record:
    """As a run of format 1 has them."""
    return {setting: format_1.of_questions(questions, prompt.crop_seconds) for setting, questions in files.items()}
