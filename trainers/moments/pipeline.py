"""The stages of a retrieval training job: annotations, features, the loop, and the ending."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch

from actors.cluster import connect
from actors.monitoring import Monitor
from actors.train_workers import FOLDER, run_on_workers
from earwitness.data import storage
from earwitness.errors import require
from earwitness.moments import retriever as stored
from earwitness.moments.predictions import PREDICTIONS, RAW, Prediction, prediction_lines, read_unrefined
from earwitness.moments.refinement import refine
from earwitness.moments.retriever import Retriever
from earwitness.moments.scoring import retrieval_metrics
from earwitness.report import write_report
from earwitness.report.moments import describe_metrics, moment_sections, training_curves
from earwitness.runs import checkpoints
from earwitness.runs.extension import Extension
from earwitness.runs.folder import CONFIG, Record, Run
from earwitness.runs.metrics import EVENTS, METRICS
from earwitness.runs.stopping import describe_stop, when_stopped
from earwitness.runs.trackers import tracked
from trainers.moments.inputs import RetrievalInputs
from trainers.moments.loop import BEST, LATEST, Task, best_notes, train_retriever
from trainers.moments.settings import RetrievalSettings

log = logging.getLogger(__name__)
OUTPUTS = (BEST, LATEST, RAW, PREDICTIONS, METRICS, EVENTS, FOLDER, checkpoints.FOLDER)


def train_retrieval(job: str, settings: RetrievalSettings, until: int | None = None) -> Record:
    """Run the job, and give its summary. With `until`, pause after that epoch, and give only the best metrics."""
    inputs = RetrievalInputs.load(settings)
    with ExitStack() as stack:
        run = stack.enter_context(Run.open(job, settings, inputs.hashes, OUTPUTS, inputs.format_1, extension(settings)))
        stack.enter_context(tracked(run, settings))
        if run.summary:
            return run.summary
        with connect():
            task = inputs.prepare(settings)
            stack.enter_context(when_stopped(run, partial(leave_latest, run, task)))  # Once the workers are gone.
            run_on_workers(partial(_work, task, until), settings.workers, settings.compute, run)
        if until and until < settings.epochs:
            return {"best": retrieval_metrics(task.dev, refine(_unrefined(run, task), settings.refinement))}
        return _conclude(run, task, inputs)


def extension(settings: RetrievalSettings) -> Extension:
    best, latest = ([f"{model}/{name}" for name in (stored.CONFIG, stored.WEIGHTS)] for model in (BEST, LATEST))
    results, carried = ([*latest, PREDICTIONS], [*best, RAW]) if settings.dev else (best, [])
    return Extension("epochs", results, carried)


def leave_latest(run: Run, task: Task, cause: str) -> None:
    """A stopped run's model, from its last checkpoint, and its report."""
    if not (checkpoint := checkpoints.latest_checkpoint(run)):
        return
    retriever, name, epoch = Retriever(task.config), LATEST if task.dev else BEST, checkpoint.step
    retriever.load_weights({key: torch.tensor(x) for key, x in checkpoint.part("weight").items()}, "The checkpoint")
    retriever.save(run.path(name))
    log.info("The model of epoch %d is in %s", epoch, run.path(name))
    curves = training_curves([row for row in run.read_records(METRICS) if row["step"] <= epoch])
    write_report(run, _title(task), verdict=describe_stop(f"epoch {epoch}", cause, name), **curves)


def describe_training(summary: Record) -> str:
    return f"{describe_metrics(summary)}\nThe model is in {summary['model']}".lstrip()


def _work(task: Task, until: int | None, device: str) -> None:
    out = task.settings.out
    require(storage.exists(f"{out}/{CONFIG}"), f"A worker's node cannot see {out}. Give a shared folder or a URI.")
    train_retriever(task, device, Monitor(out), until)


def _title(task: Task) -> str:
    return f"Training on {task.settings.train}"


def _unrefined(run: Run, task: Task) -> dict[str, Prediction]:
    """A run refuses annotations in another order, so here even made-up ids are sure."""
    return read_unrefined(run.path(RAW), [replace(query, id_from="file") for query in task.dev])


def _conclude(run: Run, task: Task, inputs: RetrievalInputs) -> Record:
    records = run.read_records(METRICS)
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
    write_report(run, _title(task), verdict=describe_metrics(summary), **sections)
    return run.finish(summary)
