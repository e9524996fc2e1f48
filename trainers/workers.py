"""Starting a job's engines and learners: planned from its inputs, and checked before they do any of its work."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from actors.cluster import connect
from actors.compute import Compute, Plan
from actors.engines import publish
from actors.learners import RayLearner
from actors.pool import Pool
from actors.sampler import RaySampler
from actors.workers import place, start_engines, with_fallbacks
from earwitness.models.adapters import Adapter
from earwitness.models.engine import PROMPTS_A_BATCH, AdapterVersion
from earwitness.models.family import Family
from earwitness.models.memory import Workload
from earwitness.rl.verdict import Row
from trainers.agreement import check_agreement, check_engines, reference_scores
from trainers.inputs import Inputs
from trainers.probes import accelerate, probe_prompts
from trainers.settings import InferenceSettings, LoopSettings, RlSettings
from trainers.workload import training_workload


@dataclass(frozen=True)
class Workers:
    plan: Plan
    learner: RayLearner
    sampler: RaySampler | None
    """None for SFT with no dev set."""
    first_gap: float | None
    """Between the engines and the learner."""
    compiled: bool
    """Whether the learner took every accelerated path."""


@contextmanager
def training_workers(inputs: Inputs, settings: LoopSettings) -> Iterator[Workers]:
    task, family = inputs.task, inputs.task.family
    workload, prompts = training_workload(task, inputs.adapter, settings), probe_prompts(family, task.train)
    count = settings.engines if isinstance(settings, RlSettings) or task.dev else 0
    overlap = isinstance(settings, RlSettings) and settings.overlap

    def begin(stack: ExitStack, compute: Compute) -> Workers:
        placement = stack.enter_context(place(family, compute, workload, count, settings.learners, overlap))
        plan, engines = placement.plan, None
        if count and not plan.shared_weights:
            engines = stack.enter_context(start_engines(family, placement, workload))
        learner = RayLearner(
            family.model, inputs.adapter or settings.lora, settings.optimizer, settings.seed, placement
        )
        engines = stack.enter_context(closing(learner.as_engines())) if plan.shared_weights else engines
        gap = check_agreement(engines, learner, prompts[0]) if engines else None
        # An engine on the same weights has encoded the clips already.
        compiled = plan.compiled and not accelerate(learner, prompts, encode_together=not plan.shared_weights)
        return Workers(plan, learner, RaySampler(engines) if engines else None, gap, compiled)

    with connect(), with_fallbacks(begin, settings.compute) as workers:
        yield workers


@contextmanager
def inference_engines(
    family: Family, adapter: Adapter | None, rows: Sequence[Row], workload: Workload, settings: InferenceSettings
) -> Iterator[tuple[Pool, AdapterVersion | None]]:
    workload, prompt = replace(workload, groups=min(len(rows), PROMPTS_A_BATCH)), probe_prompts(family, rows)[0]

    def begin(stack: ExitStack, compute: Compute) -> tuple[Pool, AdapterVersion | None]:
        placement = stack.enter_context(place(family, compute, workload, settings.engines))
        version = publish(adapter) if adapter else None
        reference = reference_scores(family, placement, workload, prompt, version) if placement.plan.vllm else None
        engines = stack.enter_context(start_engines(family, placement, workload))
        check_engines(engines, placement.plan, prompt, version, reference)
        return engines, version

    with connect(), with_fallbacks(begin, settings.compute) as started:
        yield started
