"""The stages of a retrieval training job: annotations, features, the loop, and the ending."""

from dataclasses import replace
from functools import partial

from actors.cluster import connect
from actors.monitoring import Monitor
from actors.train_workers import FOLDER, run_on_workers
from earwitness.data import storage
from earwitness.errors import require
from earwitness.moments.predictions import PREDICTIONS, RAW, Prediction, prediction_lines, read_unrefined
from earwitness.moments.refinement import refine
from earwitness.moments.scoring import retrieval_metrics
from earwitness.report import write_report
from earwitness.report.moments import describe_metrics, moment_sections, training_curves
from earwitness.runs import checkpoints
from earwitness.runs.folder import CONFIG, Record, Run
from earwitness.runs.metrics import EVENTS, METRICS
from trainers.moments.inputs import RetrievalInputs
from trainers.moments.loop import BEST, LATEST, Task, best_notes, train_retriever
from trainers.moments.settings import RetrievalSettings

OUTPUTS = (BEST, LATEST, RAW, PREDICTIONS, METRICS, EVENTS, FOLDER, checkpoints.FOLDER)


def train_retrieval(job: str, settings: RetrievalSettings, until: int | None = None) -> Record:
    """Run the job, and give its summary. With `until`, pause after that epoch, and give only the best metrics."""
    inputs = RetrievalInputs.load(settings)
    with Run.open(job, settings, inputs.hashes, OUTPUTS, inputs.format_1) as run:
        if run.summary:
            return run.summary
        with connect():
            task = inputs.prepare(settings)
            run_on_workers(partial(_work, task, until), settings.workers, settings.compute, run)
        if until and until < settings.epochs:
            return {"best": retrieval_metrics(task.dev, refine(_unrefined(run, task), settings.refinement))}
        return _conclude(run, task, inputs)


def describe_training(summary: Record) -> str:
    return f"{describe_metrics(summary)}\nThe model is in {summary['model']}".lstrip()


def _work(task: Task, until: int | None, device: str) -> None:
    out = task.settings.out
    require(storage.exists(f"{out}/{CONFIG}"), f"A worker's node cannot see {out}. Give a shared folder or a URI.")
    train_retriever(task, device, Monitor(out), until)


def _unrefined(run: Run, task: Task) -> dict[str, Prediction]:
    """A run refuses annotations in another order, so here even made-up ids are sure."""
    return read_unrefined(run.path(RAW), [replace(query, id_from="file") for query in task.dev])


def _conclude(run: Run, task: Task, inputs: RetrievalInputs) -> Record:
    records, settings = run.read_records(METRICS), task.settings
    summary: Record = {"model": run.path(BEST)}
    sections = training_curves(records)
    if task.dev:
        raw = _unrefined(run, task)
        refined = refine(raw, task.config.refinement)
        run.write(PREDICTIONS, prediction_lines(task.dev, refined))
        latest = {name.removeprefix("dev/"): value for name, value in records[-1].items() if name.startswith("dev/")}
        summary |= {"best_epoch": int(best_notes(run)["epoch"]), "queries": len(task.dev), "leaked": inputs.leaked}
        summary |= {
            "best": retrieval_metrics(task.dev, refined),
            "unrefined": retrieval_metrics(task.dev, raw),
            "latest": latest,
        }
        sections |= moment_sections(task.dev, refined, inputs.splits[-1].audio)
    write_report(run, f"Training on {settings.train}", verdict=describe_metrics(summary), **sections)
    return run.finish(summary)
