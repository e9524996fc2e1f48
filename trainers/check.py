"""`--check`: two real steps on the user's model and devices, and what they say of the whole run."""

import tempfile
from dataclasses import replace
from datetime import timedelta

from actors.workers import describe_memory, peak_memory
from earwitness.qa.rewards import Rewards
from earwitness.runs.folder import Run
from trainers.gdpo import train_gdpo
from trainers.inputs import Inputs
from trainers.settings import GdpoSettings, Reporting
from trainers.training import OUTPUTS, ROLLOUTS, Training
from trainers.workers import training_workers

STEPS = 2


def check(inputs: Inputs, rewards: Rewards, settings: GdpoSettings) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        settings = replace(
            settings, out=scratch, steps=max(settings.steps, STEPS), reporting=Reporting(rollout_groups=1)
        )
        with (
            Run.open("adqa_gdpo", settings, {}, OUTPUTS) as run,
            training_workers(inputs, settings) as workers,
        ):
            training = Training(run, workers, replace(inputs, dev=[]), settings)
            train_gdpo(training, rewards, settings, STEPS)
            engines, learners = (max(pool.gather(peak_memory)) for pool in (training.engines, training.learners.pool))
            groups = run.read_records(ROLLOUTS)
    lines = []
    for group in groups:
        lines.append(f"Step {group['step']}: {group['question']} {group['choices']} Answer: {group['answer']}")
        lines += [f"  {c['advantage']:+.2f} {c['rewards']} {c['text']!r}" for c in group["completions"]]
    second = training.metrics.records[-1]  # The first step also pays for warming up.
    seconds = second["time/step"]
    engine = "" if workers.plan.shared_weights else f"{engines:.2f} GB an engine, "
    return "\n".join(
        [
            *lines,
            f"Sampler-learner gap: {workers.first_gap:.2g} on the first clip, {second['train/gap']:.2g} in step 2",
            f"Cut off: {second['rollout/cut_off']:.0%}. Groups with no advantage: {second['rollout/flat_groups']:.0%}",
            describe_memory(workers.plan),
            f"Peak memory ({workers.plan.device}): {engine}{learners:.2f} GB a learner",
            f"Projected time: {timedelta(seconds=round(seconds * settings.steps))} for {settings.steps} steps of "
            f"{seconds:.2f} s, besides mining and dev measurements",
        ]
    )
