"""What a language model's run leaves when it is stopped: its latest adapter, and a report that says so."""

import logging
import threading
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from earwitness.models import adapters
from earwitness.models.adapters import Adapter
from earwitness.report import write_report
from earwitness.report.training import training_sections
from earwitness.rl.task import Task
from earwitness.rl.versions import Versions
from earwitness.runs.checkpoints import checkpoint_file, read_metadata, saved_step
from earwitness.runs.folder import Run
from earwitness.runs.metrics import METRICS
from earwitness.runs.stopping import describe_stop, when_stopped
from trainers.conclusion import ADAPTER, report_title

log = logging.getLogger(__name__)
FETCH_SECONDS = 5


def rescuing_adapter(run: Run, task: Task, versions: Versions) -> AbstractContextManager[None]:
    """Around a loop. It saves the latest version if that is ahead of the checkpoints, and can be had at once.

    The learner's own weights will not do, since it may be dead or halfway through an update.
    """

    def rescue(cause: str) -> None:
        if versions.step <= saved_step(run):
            return
        fetched: list[Adapter] = []

        def fetch() -> None:
            with suppress(Exception):  # The last checkpoint serves instead.
                fetched.append(versions.latest.fetch())

        thread = threading.Thread(target=fetch, daemon=True)
        thread.start()
        thread.join(FETCH_SECONDS)
        if fetched:
            task.family.save_adapter(fetched[0], run.path(ADAPTER), step=str(versions.step))

    return when_stopped(run, rescue)


def reporting_stop(run: Run, task: Task) -> AbstractContextManager[None]:
    """Around all of a run's work. It needs only the run's folder, and no worker."""

    def report(cause: str) -> None:
        rescued, saved = _rescued_step(run), saved_step(run)
        if not (step := max(rescued, saved)):
            return
        if saved >= rescued:
            adapter = Adapter.load(run.path(checkpoint_file(saved)))
            task.family.save_adapter(adapter, run.path(ADAPTER), step=str(saved))
        log.info("The adapter of step %d is in %s", step, run.path(ADAPTER))
        metrics = [row for row in run.read_records(METRICS) if row["step"] <= step]
        sections = training_sections(run, replace(task, dev=[]), {"steps": step}, metrics)
        write_report(run, report_title(task), **sections | {"verdict": describe_stop(f"step {step}", cause, ADAPTER)})

    return when_stopped(run, report)


def _rescued_step(run: Run) -> int:
    if not run.has(f"{ADAPTER}/{adapters.CONFIG}"):
        return 0
    return int(read_metadata(run.read(f"{ADAPTER}/{adapters.WEIGHTS}")).get("step", 0))
