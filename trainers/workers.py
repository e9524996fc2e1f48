"""Starting a job's engines and learners: planned from its inputs, and checked before they do any of its work."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from actors.cluster import connect
from actors.compute import Compute, Plan
from actors.engines import publish
from actors.learners import Learners
from actors.pool import Pool
from actors.workers import place, start_engines, with_fallbacks
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.engine import PROMPTS_A_BATCH, AdapterVersion
from earwitness.models.family import Family
from earwitness.models.memory import Workload
from earwitness.qa.prompts import PromptSettings, make_prompt
from earwitness.qa.questions import Question
from trainers.agreement import accelerate, check_agreement, check_engines, probe_prompts, reference_scores
from trainers.inputs import Inputs
from trainers.settings import AskingSettings, GdpoSettings, TrainingSettings

MEASURED = 32
"""How many of the longest clips, and of the longest texts, are tokenised to find the longest prompt."""


@dataclass(frozen=True)
class Workers:
    plan: Plan
    learners: Learners
    engines: Pool | None
    """None for SFT with no dev set."""
    first_gap: float | None
    """Between the engines and the learner."""
    fallbacks: list[str]
    """What was wrong with each accelerated path that the learners do without."""


@contextmanager
def training_workers(inputs: Inputs, settings: TrainingSettings) -> Iterator[Workers]:
    family, start, sampling = inputs.family, inputs.adapter or settings.lora, settings.sampling
    samples, overlap = isinstance(settings, GdpoSettings), isinstance(settings, GdpoSettings) and settings.overlap
    workload = replace(
        _workload(family, [*inputs.train, *inputs.dev], settings.prompt, sampling.max_tokens, start),
        completions=sampling.completions if samples else 1,
        groups=settings.questions_per_step,
    )
    count = settings.engines if samples or inputs.dev else 0
    prompts = probe_prompts(family, [inputs.train[0].clip, inputs.train[-1].clip])

    def begin(stack: ExitStack, compute: Compute) -> Workers:
        placement = stack.enter_context(place(family, compute, workload, count, settings.learners, overlap))
        plan, engines = placement.plan, None
        if count and not plan.shared_weights:
            engines = stack.enter_context(start_engines(family, placement, workload))
        learners = Learners(family.model, start, settings.optimizer, settings.seed, placement)
        engines = learners.as_engines() if plan.shared_weights else engines
        gap = check_agreement(engines, learners, prompts[0]) if engines else None
        return Workers(plan, learners, engines, gap, accelerate(learners, prompts) if plan.compiled else [])

    with connect(), with_fallbacks(begin, settings.compute) as workers:
        yield workers


@contextmanager
def answering_engines(
    family: Family, adapter: Adapter | None, questions: Sequence[Question], settings: AskingSettings
) -> Iterator[tuple[Pool, AdapterVersion | None]]:
    workload = _workload(family, questions, settings.prompt, settings.max_tokens, adapter)
    workload = replace(workload, groups=min(len(questions), PROMPTS_A_BATCH))
    prompt = probe_prompts(family, [questions[0].clip])[0]

    def begin(stack: ExitStack, compute: Compute) -> tuple[Pool, AdapterVersion | None]:
        placement = stack.enter_context(place(family, compute, workload, settings.engines))
        version = publish(adapter) if adapter else None
        reference = reference_scores(family, placement, workload, prompt, version) if placement.plan.vllm else None
        engines = stack.enter_context(start_engines(family, placement, workload))
        check_engines(engines, placement.plan, prompt, version, reference)
        return engines, version

    with connect(), with_fallbacks(begin, settings.compute) as started:
        yield started


def _workload(
    family: Family,
    questions: Sequence[Question],
    prompt: PromptSettings,
    completion_tokens: int,
    lora: Adapter | LoraSettings | None,
) -> Workload:
    longest = heapq.nlargest(MEASURED, questions, lambda q: q.clip.samples)
    longest += heapq.nlargest(MEASURED, questions, lambda q: len(q.text) + len(q.hint) + sum(map(len, q.choices)))
    return Workload(
        max(len(make_prompt(family, question, prompt).ids) for question in longest),
        completion_tokens,
        lora_rank=lora.rank if lora else None,
        adapter_bytes=family.sizes.adapter(lora.rank, lora.targets) if lora else 0,
        context_tokens=prompt.max_tokens + completion_tokens,
    )
