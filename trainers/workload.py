"""The most that a job will ask of its model, found from its rows, for the memory plan."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.family import Family
from earwitness.models.memory import Workload
from earwitness.models.prompt import Prompt
from earwitness.qa.questions import Question
from earwitness.rl.samples import Sample
from earwitness.rl.task import Task
from trainers.settings import LoopSettings, RlSettings

MEASURED = 32
"""How many of the rows with the most audio, and of those with the most text, are tokenised."""


def workload_of(
    family: Family,
    rows: Sequence[Any],
    prompt: Callable[[Any], Prompt],
    completion_tokens: int,
    prompt_limit: int,
    lora: Adapter | LoraSettings | None,
) -> Workload:
    """Rows are samples or questions."""
    longest = heapq.nlargest(MEASURED, rows, lambda row: sum(clip.samples for clip in row.clips))
    longest += heapq.nlargest(MEASURED, rows, _characters)
    return Workload(
        max(len(prompt(row).ids) for row in longest),
        completion_tokens,
        lora_rank=lora.rank if lora else None,
        adapter_bytes=family.sizes.adapter(lora.rank, lora.targets) if lora else 0,
        context_tokens=prompt_limit + completion_tokens,
        clips=max(1, max(len(row.clips) for row in rows)),
    )


def training_workload(task: Task, adapter: Adapter | None, settings: LoopSettings) -> Workload:
    rows, limits = [*task.train, *task.dev], (settings.sampling.max_tokens, settings.prompt.max_tokens)
    workload = workload_of(
        task.family, rows, lambda row: task.prompt(task.sample(row)), *limits, adapter or settings.lora
    )
    workload = replace(workload, groups=settings.questions_per_step)
    if isinstance(settings, RlSettings):
        return replace(workload, completions=settings.sampling.completions, versions=settings.lag + 1)
    return workload


def _characters(row: Sample | Question) -> int:
    if isinstance(row, Question):
        return len(row.text) + len(row.hint) + sum(map(len, row.choices))
    return sum(len(part) for message in row.messages for part in message.parts if isinstance(part, str))
