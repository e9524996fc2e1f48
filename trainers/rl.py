"""The RL loop. It is the same in a notebook and on a cluster."""

from contextlib import closing

from earwitness.rl.batches import Batches, rollout_records
from earwitness.rl.learner import Learner
from earwitness.rl.objective import advantages_of, to_examples
from earwitness.rl.sampler import Sampler
from earwitness.rl.task import Task
from earwitness.rl.versions import Versions
from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import Listener
from trainers.conclusion import conclude
from trainers.evaluation import evaluate
from trainers.settings import RlSettings
from trainers.sharding import shard
from trainers.step_log import StepLog
from trainers.stopping import rescuing_adapter


def train_rl(
    run: Run,
    task: Task,
    sampler: Sampler,
    learner: Learner,
    settings: RlSettings,
    watcher: Listener | None = None,
    until: int | None = None,
) -> Record:
    """Train from the run's last checkpoint to its last step, or `until` an earlier one, and give the summary."""
    last, reporting = until or settings.steps, settings.reporting
    versions = Versions(run, learner, settings.lag)
    rows = task.select(run, sampler, versions.latest)
    with (
        rescuing_adapter(run, task, versions),
        closing(StepLog(run, versions.step, last, watcher)) as log,
        closing(Batches(task, rows, sampler, settings.drawing)) as batches,
    ):
        if task.dev and log.is_empty:
            log.write(0, evaluate(run, task, sampler, versions, "before"))

        for step in range(versions.step + 1, last + 1):
            with log.timed("step"):
                with log.timed("rollouts"):
                    for ahead in range(step, min(step + settings.lag, last) + 1):
                        batches.start(ahead, *versions.sampling(ahead))
                    learner.prepare(batches.clips(step))
                    batch = batches.take(step)

                advantages = advantages_of(batch.rewards, task.rewards.weights, settings.algorithm)
                examples, objective = to_examples(batch.groups, advantages, settings.algorithm, batch.stale)

                with log.timed("update"):
                    shards = shard(examples, len(learner), lambda example: example.tokens)
                    metrics = learner.update(shards, objective, settings.optimizer.rate(step, settings.steps))
                versions.publish(step)
                log.write_rollouts(step, rollout_records(task, batch, advantages, reporting.rollout_groups))

            if task.dev and reporting.evaluates(step, last):
                with log.timed("dev"):
                    metrics |= evaluate(run, task, sampler, versions, "after" if step == last else None)
            log.write(step, batch.metrics | sampler.metrics() | metrics)
            if reporting.saves(step, last):
                log.sync()
                versions.save(reporting.keep_checkpoints)

    return conclude(run, task, sampler, versions, log.records)
