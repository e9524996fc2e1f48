"""A training job on a cluster: its run folder, its workers, its loop, and new workers when one is lost."""

from actors.cluster import connect
from actors.monitoring import Monitor
from actors.recovery import with_restarts
from earwitness.runs.folder import Record
from earwitness.runs.trackers import tracked
from trainers.inputs import Inputs
from trainers.rl import train_rl
from trainers.settings import LoopSettings, RlSettings
from trainers.sft import train_sft
from trainers.stopping import reporting_stop
from trainers.workers import training_workers


def train_on_cluster(inputs: Inputs, settings: LoopSettings) -> Record:
    """The summary. A run that has finished gives it again, and starts nothing."""

    def attempt() -> Record:
        with training_workers(inputs, settings) as workers:
            task, sampler, learner, monitor = inputs.task, workers.sampler, workers.learner, Monitor(run.location)
            if isinstance(settings, RlSettings) and sampler:
                summary = train_rl(run, task, sampler, learner, settings, monitor)
            else:
                summary = train_sft(run, task, sampler, learner, settings, monitor)
            return run.finish(summary | {"first_gap": workers.first_gap, "compiled": workers.compiled})

    with inputs.open_run(settings) as run, tracked(run, settings):
        if run.summary:
            return run.summary
        with reporting_stop(run, inputs.task), connect():
            return with_restarts(attempt, run)
