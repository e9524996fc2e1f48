"""Training in this process, with no Ray and no DeepSpeed. The run folder is that of a job, and either resumes it."""

from dataclasses import replace

import torch

from actors.compute import Plan, make_plan, with_memory
from earwitness.errors import require
from earwitness.models.devices import gpu_memory, node_memory
from earwitness.report.verdicts import describe_verdicts
from earwitness.rl.learner import LocalLearner
from earwitness.rl.rank import Rank
from earwitness.rl.sampler import LocalSampler
from earwitness.runs.folder import Record
from earwitness.runs.trackers import tracked
from trainers.inputs import Functions, Inputs
from trainers.probes import accelerate, probe_prompts
from trainers.rl import train_rl
from trainers.settings import LoopSettings, RlSettings
from trainers.sft import train_sft
from trainers.stopping import reporting_stop
from trainers.workload import training_workload


def train(settings: LoopSettings, rewards: Functions | None = None) -> Record:
    """Train, print the verdict, and give the summary. `rewards` has functions by their names in `settings.rewards`."""
    require(
        settings.learners == settings.engines == 1 and not settings.compute.needs_own_weights,
        "In a notebook, one learner samples with the transformers engine. For more, or for vLLM, run the job.",
    )
    require(not getattr(settings, "check", False), "`check` is for the job. In a notebook, set `steps` to 2.")
    inputs = Inputs.load(settings, rewards)
    with inputs.open_run(settings) as run, tracked(run, settings), reporting_stop(run, inputs.task):
        if not (summary := run.summary):
            task, plan = inputs.task, _plan(inputs, settings)
            start = inputs.adapter or settings.lora
            rank = Rank(task.family, start, settings.optimizer, settings.seed, plan.device, plan.dtype, plan.memory)
            sampler = LocalSampler(rank.engine)
            learner = LocalLearner(rank, sampler.turn)
            if plan.compiled:
                accelerate(learner, probe_prompts(task.family, task.train), encode_together=False)
            if isinstance(settings, RlSettings):
                summary = run.finish(train_rl(run, task, sampler, learner, settings))
            else:
                summary = run.finish(train_sft(run, task, sampler, learner, settings))
    print(describe_verdicts(summary))
    return summary


def _plan(inputs: Inputs, settings: LoopSettings) -> Plan:
    compute = replace(settings.compute, share_weights=True)
    plan = make_plan(compute, 1, 1, False, torch.get_num_threads(), torch.cuda.device_count())
    memory = gpu_memory() if plan.device == "cuda" else node_memory()
    workload = training_workload(inputs.task, inputs.adapter, settings)
    return with_memory(plan, inputs.task.family.sizes, workload, memory, ["here"] * len(plan.bundles))
