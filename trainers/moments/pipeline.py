"""The stages of a retrieval training job: annotations, features, the loop, and the ending."""

import math
from dataclasses import replace
from functools import partial

from actors.cluster import connect
from actors.train_workers import FOLDER, run_on_workers
from earwitness import checkpoints, storage
from earwitness.errors import require
from earwitness.metrics import EVENTS, METRICS
from earwitness.moments import retriever
from earwitness.moments.annotations import Query, fingerprint, read_annotations
from earwitness.moments.captions import with_captions
from earwitness.moments.dataset import Loader, survey, training_items
from earwitness.moments.encoders import Encoder
from earwitness.moments.features import FeatureFolder, Features, open_features, require_encoder
from earwitness.moments.predictions import PREDICTIONS, RAW, prediction_lines, read_raw
from earwitness.moments.recordings import AudioIndex
from earwitness.moments.refinement import refine
from earwitness.moments.retriever import Blueprint, read_blueprint
from earwitness.moments.scoring import figures
from earwitness.moments.settings import UvcomSettings
from earwitness.report import write_report
from earwitness.report.moments import describe_figures, moment_sections, training_curves
from earwitness.runs import Record, Run
from trainers.moments.features import extract_features
from trainers.moments.loop import BEST, LATEST, Task, best_notes, train_retriever
from trainers.moments.settings import RetrievalSettings

OUTPUTS = (BEST, LATEST, RAW, PREDICTIONS, METRICS, EVENTS, FOLDER, checkpoints.FOLDER)
SFABD_QUERIES = 7
"""A recording with more is several items of a batch."""


def train_retrieval(job: str, settings: RetrievalSettings) -> str:
    """Run the job, and give what it has to say."""
    assert settings.train
    require(settings.audio or settings.features, "Give --audio, or --features that were made before.")
    train = read_annotations(settings.train, need_windows=True, skip_bad=settings.skip_bad)
    train = with_captions(train, settings.captions) if settings.captions else train
    dev = read_annotations(settings.dev, need_windows=True) if settings.dev else []
    init = settings.init and retriever.fingerprint(settings.init)
    encoder = _encoder(settings)
    hashes = {"train": fingerprint(train), "dev": fingerprint(dev), "init": init, "encoder": encoder.identity}
    with Run.open(job, settings, hashes, OUTPUTS) as run:
        if not (summary := run.summary):
            with connect(include_dashboard=True):  # Ray Train asks it whether its controller lives.
                task = make_task(settings, *_features(settings, encoder, train, dev))
                task.new_retriever()  # What is wrong with --init or a text model shows now, and not in each restart.
                run_on_workers(partial(train_retriever, task), settings.workers, settings.compute, run.location)
            summary = _conclude(run, task)
    return f"{describe_figures(summary)}\nThe model is in {summary['model']}".lstrip()


def make_task(settings: RetrievalSettings, features: Features, train: list[Query], dev: list[Query]) -> Task:
    reads_text = isinstance(settings.backbone, UvcomSettings)
    found = survey(str(settings.train), train, features, reads_text, settings.skip_bad)
    if dev:
        survey(str(settings.dev), dev, features, reads_text)
    span_rows = None
    if settings.span_seconds and features.encoder.row_seconds:
        longest = max(rows for rows, _ in found.shapes.values())
        span_rows = max(4, min(longest, math.ceil(settings.span_seconds / features.encoder.row_seconds)))
    sizes = len(found.mean), found.text_width, span_rows
    blueprint = Blueprint(settings.backbone, settings.evidence, settings.refinement, features.encoder, *sizes)
    items = training_items(found, span_rows, 1 if reads_text else SFABD_QUERIES)
    loader = Loader(features, found.queries, reads_text, settings.draw_captions)
    return Task(settings, blueprint, features, items, loader, dev, found.mean, found.spread)


def _encoder(settings: RetrievalSettings) -> Encoder:
    """A model that is fine-tuned keeps its own."""
    inherited = read_blueprint(settings.init).encoder if settings.init else None
    if not settings.audio:
        found = open_features(settings.features, settings.file_row_seconds).encoder
        require_encoder(inherited or found, found, settings.features[0])
        return found
    require(len(settings.features) <= 1, "With --audio, --features is the one folder to keep features in.")
    require(not inherited or inherited.name != "files", f"{settings.init} knows released features. Give --features.")
    return inherited or Encoder.choose(settings.encoder, settings.encoding)


def _features(
    settings: RetrievalSettings, encoder: Encoder, train: list[Query], dev: list[Query]
) -> tuple[Features, list[Query], list[Query]]:
    if not settings.audio:
        return open_features(settings.features, settings.file_row_seconds), train, dev
    folder = FeatureFolder.create(settings.features[0] if settings.features else f"{settings.out}/features", encoder)
    splits = [(str(settings.train), train, settings.skip_bad), (str(settings.dev), dev, False)]
    train, dev = extract_features(folder, splits, settings, texts=isinstance(settings.backbone, UvcomSettings))
    return folder, train, dev


def _conclude(run: Run, task: Task) -> Record:
    records, settings = run.read_records(METRICS), task.settings
    summary: Record = {"model": run.path(BEST)}
    sections = training_curves(records)
    if task.dev:
        raw = read_raw(run.read_records(RAW))
        refined = refine(raw, task.blueprint.refinement)
        run.write(PREDICTIONS, prediction_lines(task.dev, refined))
        latest = {name.removeprefix("dev/"): value for name, value in records[-1].items() if name.startswith("dev/")}
        summary |= {"best_epoch": int(best_notes(run)["epoch"]), "queries": len(task.dev)}
        summary |= {"best": figures(task.dev, refined), "unrefined": figures(task.dev, raw), "latest": latest}
        sections |= moment_sections(task.dev, refined, AudioIndex(settings.audio) if settings.audio else None)
    write_report(run, f"Training on {settings.train}", verdict=describe_figures(summary), **sections)
    return run.finish(summary)


def with_data(settings: RetrievalSettings) -> RetrievalSettings:
    """With no --train, synthesise a small demonstration."""
    if settings.train:
        return settings
    require(not (settings.dev or settings.audio or settings.features), "Give --train: a file of annotations.")
    from earwitness.moments.demonstration import synthesise_split

    folder = storage.join(storage.absolute(settings.out), "sounds")
    return replace(
        settings, train=synthesise_split(folder, "train"), dev=synthesise_split(folder, "dev"), audio=[folder]
    )
