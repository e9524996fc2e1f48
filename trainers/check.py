"""`--check`: two real steps on the user's model and devices, and what they say of the whole run."""

import tempfile
from dataclasses import replace
from datetime import timedelta

from actors.workers import describe_memory, peak_memory
from earwitness.qa.task import MultipleChoice
from earwitness.runs.folder import Record
from earwitness.runs.metrics import METRICS, ROLLOUTS
from trainers.inputs import Inputs
from trainers.rl import train_rl
from trainers.settings import Reporting, RlSettings
from trainers.workers import training_workers

STEPS = 2


def check(inputs: Inputs, settings: RlSettings) -> str:
    task = replace(inputs.task, dev=[])
    if isinstance(task, MultipleChoice):
        task.mining = None
    with tempfile.TemporaryDirectory() as scratch:
        brief = replace(settings, out=scratch, steps=max(settings.steps, STEPS), reporting=Reporting(rollout_groups=1))
        with inputs.open_run(brief) as run, training_workers(inputs, brief) as workers:
            assert workers.sampler
            train_rl(run, task, workers.sampler, workers.learner, brief, until=STEPS)
            engines, learners = (max(pool.gather(peak_memory)) for pool in (workers.sampler.pool, workers.learner.pool))
            groups, second = run.read_records(ROLLOUTS), run.read_records(METRICS)[-1]  # The first also warms up.
    seconds = second["time/step"]
    engine = "" if workers.plan.shared_weights else f"{engines:.2f} GB an engine, "
    return "\n".join(
        [
            *map(_describe_group, groups),
            f"Sampler-learner gap: {workers.first_gap:.2g} on the first clip, {second['train/gap']:.2g} in step 2",
            f"Cut off: {second['rollout/cut_off']:.0%}. Groups with no advantage: {second['rollout/flat_groups']:.0%}",
            describe_memory(workers.plan),
            f"Peak memory ({workers.plan.device}): {engine}{learners:.2f} GB a learner",
            f"Projected time: {timedelta(seconds=round(seconds * settings.steps))} for {settings.steps} steps of "
            f"{seconds:.2f} s, besides mining and dev measurements",
        ]
    )


def _describe_group(group: Record) -> str:
    row = ", ".join(f"{name} {value!r}" for name, value in group.items() if name not in ("step", "completions"))
    lines = (f"  {own['advantage']:+.2f} {own['rewards']} {own['text']!r}" for own in group["completions"])
    return "\n".join([f"Step {group['step']}: {row}", *lines])
