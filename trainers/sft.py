"""The supervised loop, which teaches each row's target."""

from contextlib import closing

from earwitness.rl.examples import Example, Objective, Target
from earwitness.rl.learner import Learner
from earwitness.rl.sampler import Sampler
from earwitness.rl.task import Task
from earwitness.rl.versions import Versions
from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import Listener
from earwitness.schedule import batch_indices
from trainers.conclusion import conclude
from trainers.evaluation import evaluate
from trainers.settings import LoopSettings
from trainers.sharding import shard
from trainers.step_log import StepLog
from trainers.stopping import rescuing_adapter


def train_sft(
    run: Run,
    task: Task,
    sampler: Sampler | None,
    learner: Learner,
    settings: LoopSettings,
    watcher: Listener | None = None,
) -> Record:
    """Train from the run's last checkpoint, and give the summary. The sampler is only for the dev set."""
    last, reporting, versions = settings.steps, settings.reporting, Versions(run, learner)
    with rescuing_adapter(run, task, versions), closing(StepLog(run, versions.step, last, watcher)) as log:
        if sampler and task.dev and log.is_empty:
            log.write(0, evaluate(run, task, sampler, versions, "before"))

        for step in range(versions.step + 1, last + 1):
            with log.timed("step"):
                indices = batch_indices(step, settings.questions_per_step, len(task.train), settings.seed)
                samples = [task.sample(task.train[index]) for index in indices]
                examples = [Example(task.prompt(sample), (Target(task.target(sample)),)) for sample in samples]
                with log.timed("update"):
                    shards = shard(examples, len(learner), lambda example: example.tokens)
                    metrics = learner.update(shards, Objective(len(examples)), settings.optimizer.rate(step, last))
                versions.publish(step)

            if sampler and task.dev and reporting.evaluates(step, last):
                with log.timed("dev"):
                    metrics |= evaluate(run, task, sampler, versions, "after" if step == last else None)
            log.write(step, metrics)
            if reporting.saves(step, last):
                log.sync()
                versions.save(reporting.keep_checkpoints)

    return conclude(run, task, sampler, versions, log.records)
