"""What a retrieval run reads: annotations first, and then the features that make them a task."""

import math
from dataclasses import dataclass, replace

from earwitness import storage
from earwitness.errors import require
from earwitness.moments import retriever
from earwitness.moments.annotations import Query, fingerprint, read_annotations
from earwitness.moments.captions import with_captions
from earwitness.moments.dataset import Loader, survey, training_items
from earwitness.moments.encoders import Encoder
from earwitness.moments.features import FeatureFolder, Features, open_features, require_encoder
from earwitness.moments.retriever import Blueprint, read_blueprint
from earwitness.moments.settings import UvcomSettings
from trainers.moments.features import extract_features
from trainers.moments.loop import Task
from trainers.moments.settings import RetrievalSettings

SFABD_QUERIES = 7
"""A recording with more is several items of a batch."""


@dataclass(frozen=True)
class RetrievalInputs:
    train: list[Query]
    dev: list[Query]
    init: str | None
    """A hash of the model to fine-tune."""
    encoder: Encoder

    @classmethod
    def load(cls, settings: RetrievalSettings) -> "RetrievalInputs":
        assert settings.train
        require(settings.audio or settings.features, "Give --audio, or --features that were made before.")
        train = read_annotations(settings.train, need_windows=True, skip_bad=settings.skip_bad)
        train = with_captions(train, settings.captions) if settings.captions else train
        dev = read_annotations(settings.dev, need_windows=True) if settings.dev else []
        return cls(train, dev, settings.init and retriever.fingerprint(settings.init), _encoder(settings))

    @property
    def hashes(self) -> dict[str, str | None]:
        splits = {"train": fingerprint(self.train), "dev": fingerprint(self.dev)}
        return splits | {"init": self.init, "encoder": self.encoder.identity}

    def prepare(self, settings: RetrievalSettings) -> Task:
        """Encode what is lacking. What is wrong with --init or a text model shows here, before any worker starts."""
        task = make_task(settings, *_features(settings, self.encoder, self.train, self.dev))
        task.new_retriever()
        return task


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
