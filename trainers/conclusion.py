"""The end of a training run: its adapter, its verdict and its report."""

from collections.abc import Sequence

from earwitness.data.uploads import as_submitted
from earwitness.models.adapters import CONFIG, WEIGHTS
from earwitness.models.engine import Engines
from earwitness.qa.mining import COPIES, DIAGNOSTICS, RESERVOIR
from earwitness.qa.task import SCORES
from earwitness.report import write_report
from earwitness.report.training import training_sections
from earwitness.rl.task import REPLIES, Task
from earwitness.rl.versions import Versions
from earwitness.runs import checkpoints
from earwitness.runs.extension import Extension
from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import EVENTS, METRICS, ROLLOUTS
from trainers.evaluation import BEST, best_so_far

ADAPTER = "adapter"
OUTPUTS = (ADAPTER, BEST, ROLLOUTS, METRICS, EVENTS, DIAGNOSTICS, RESERVOIR, COPIES, checkpoints.FOLDER, "dev")
EXTENSION = Extension(
    "steps",
    results=[
        *(f"{ADAPTER}/{name}" for name in (CONFIG, WEIGHTS)),
        *(name.format(stage) for name in (SCORES, REPLIES) for stage in ("after", "silence")),
    ],
    carried=[f"{BEST}/{name}" for name in (CONFIG, WEIGHTS)],
)


def conclude(run: Run, task: Task, engines: Engines | None, versions: Versions, metrics: Sequence[Record]) -> Record:
    """The summary, which the caller stores to mark the run as finished."""
    task.family.save_adapter(versions.learner.adapter(), run.path(ADAPTER))
    summary: Record = {"steps": versions.step, "adapter": run.path(ADAPTER)}
    if flat := [row["rollout/flat_groups"] for row in metrics if "rollout/flat_groups" in row]:
        summary["steps_with_an_advantage"] = sum(share < 1 for share in flat)
    summary |= task.conclude(run, engines, versions.latest)
    if task.dev:
        summary["best"] = best_so_far(run, task)
    write_report(run, report_title(task), **training_sections(run, task, summary, metrics))
    return summary


def report_title(task: Task) -> str:
    return f"Training {as_submitted(task.family.model.source.name)}"
