"""Measuring the latest adapter on dev, and keeping the best."""

from earwitness.models import adapters
from earwitness.models.engine import Engines
from earwitness.rl.task import Stage, Task
from earwitness.rl.versions import Versions
from earwitness.runs.checkpoints import read_metadata
from earwitness.runs.folder import Record, Run

BEST = "best_adapter"


def evaluate(run: Run, task: Task, engines: Engines, versions: Versions, stage: Stage) -> dict[str, float]:
    metrics = task.evaluate(run, engines, versions.latest, stage)
    score, best = metrics[task.best_by], best_so_far(run, task)
    if best is None or score > best[task.best_by]:
        # From the learner, since the engines may have got it rounded.
        notes = {"step": str(versions.step), task.best_by: str(score)}
        task.family.save_adapter(versions.learner.adapter(), run.path(BEST), **notes)
    return {f"dev/{name}": value for name, value in metrics.items()}


def best_so_far(run: Run, task: Task) -> Record | None:
    """The best adapter's own file says when it was measured and how well, so a kill cannot part the two."""
    if not run.has(f"{BEST}/{adapters.CONFIG}"):
        return None
    notes = read_metadata(run.read(f"{BEST}/{adapters.WEIGHTS}"))
    return {"step": int(notes["step"]), task.best_by: float(notes[task.best_by])}
