"""What a retrieval run reads: annotations first, and then the features that make them a task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from earwitness.data import storage
from earwitness.errors import require
from earwitness.moments import format_1, retriever
from earwitness.moments.annotations import Query, fingerprint, inspect_annotations
from earwitness.moments.captions import with_captions
from earwitness.moments.check import CheckedSplit, Split, check_splits, leaked
from earwitness.moments.dataset import Loader, Survey, survey, training_items
from earwitness.moments.encoders import Encoder, model_digest
from earwitness.moments.features import FeatureFolder, Features, open_features, require_encoder
from earwitness.moments.finder import digest_of_model
from earwitness.moments.recordings import AudioIndex
from earwitness.moments.retriever import RetrieverConfig, read_config
from earwitness.moments.settings import SfabdSettings, UvcomSettings
from earwitness.problems import load_together
from trainers.moments.features import extract_features
from trainers.moments.loop import Task
from trainers.moments.settings import RetrievalSettings

FEATURES = "features"
SFABD_QUERIES = 7
"""A recording with more is several items of a batch."""


@dataclass(frozen=True)
class RetrievalInputs:
    settings: RetrievalSettings
    encoder: Encoder
    splits: list[CheckedSplit]
    """The training set, and then any dev set."""
    surveys: list[Survey]
    """Of each split, for a job that has features and no audio."""

    @classmethod
    def load(cls, settings: RetrievalSettings) -> "RetrievalInputs":
        assert settings.train
        require(settings.audio or settings.features, "Give --audio, or --features that were made before.")
        files = [Split(settings.train, settings.skip_bad), *([Split(settings.dev)] if settings.dev else [])]
        encoder = _encoder(settings)
        train, *dev = check_splits(files, AudioIndex(settings.audio) if settings.audio else None, need_windows=True)
        splits = [replace(train, queries=_captioned(train.queries, settings)), *dev]
        if settings.audio:
            return cls(settings, encoder, splits, [])
        features = open_features(settings.features, settings.file_row_seconds)
        return cls(settings, encoder, splits, _surveys(settings, features, *(split.queries for split in splits)))

    @property
    def hashes(self) -> dict[str, object]:
        """Those that are named after a setting stand in for it, so that a model's folder may move."""
        settings, encoder = self.settings, self.encoder
        hashes: dict[str, object] = {"init": settings.init and digest_of_model(settings.init)}
        kind = "audio" if settings.audio else "features"
        for name, content in zip(("train", "dev"), self._contents, strict=False):
            hashes |= {name: fingerprint(content.queries), f"{name} {kind}": content.digest}
        hashes |= {"encoder": encoder.name, "encoding.row_seconds": encoder.row_seconds}
        hashes |= {"encoding.model": encoder.model_digest, "encoding.text_model": encoder.text_model_digest}
        if not settings.audio:  # The features say it all, and their folder may gain digests later.
            hashes |= {"encoding.model": None, "encoding.text_model": None}
        return hashes | ({"sfabd.text_model": digest} if (digest := _text_digest(settings)) else {})

    def format_1(self) -> dict[str, object]:
        settings = self.settings
        own = FeatureFolder(f"{storage.absolute(settings.out)}/{FEATURES}", self.encoder)
        for name, audio in (pair for split in self.splits for pair in split.audio.items()):
            require(
                not ((stamp := own.old_stamp(name)) and format_1.has_other_size(audio.recording, stamp)),
                f"{settings.out} holds a run on another {name} than {audio.recording.name}. "
                "Restore it to resume, or choose another --out.",
            )
        train = _captioned(inspect_annotations(str(settings.train))[0], settings)  # With those that have no audio.
        return {
            "train": format_1.queries_hash(train),
            "dev": format_1.queries_hash(query for split in self.splits[1:] for query in split.queries),
            "init": settings.init and retriever.fingerprint(settings.init),
            "encoder": str(self.encoder),
        }

    @property
    def leaked(self) -> list[str]:
        """The dev recordings that are also trained on."""
        train, *dev = self._contents
        return leaked(train.digests, dev[0].digests) if dev else []

    def prepare(self, settings: RetrievalSettings) -> Task:
        """Encode what is lacking. What is wrong with --init or a text model shows here, before any worker starts."""
        features: Features
        if settings.audio:
            location = settings.features[0] if settings.features else f"{settings.out}/{FEATURES}"
            folder = FeatureFolder.create(location, self.encoder)
            features = extract_features(folder, self.splits, settings, _reads_text(settings))
        else:
            features = open_features(settings.features, settings.file_row_seconds)
        surveys = self.surveys or _surveys(settings, features, *(split.queries for split in self.splits))
        task = _task(settings, features, *surveys)
        task.new_retriever()
        return task

    @property
    def _contents(self) -> Sequence[Survey | CheckedSplit]:
        return self.surveys or self.splits


def make_task(settings: RetrievalSettings, features: Features, train: list[Query], dev: list[Query]) -> Task:
    return _task(settings, features, *_surveys(settings, features, train, dev))


def _surveys(
    settings: RetrievalSettings, features: Features, train: list[Query], dev: list[Query] | None = None
) -> list[Survey]:
    each = partial(survey, features=features, reads_text=_reads_text(settings))
    checks = [
        partial(each, str(settings.train), train, skip_bad=settings.skip_bad, draw_captions=settings.draw_captions)
    ]
    return load_together(checks + ([partial(each, str(settings.dev), dev)] if dev else []))


def _task(settings: RetrievalSettings, features: Features, train: Survey, dev: Survey | None = None) -> Task:
    span_rows = None
    if settings.span_seconds and features.encoder.row_seconds:
        longest = max(rows for rows, _ in train.shapes.values())
        span_rows = max(4, min(longest, math.ceil(settings.span_seconds / features.encoder.row_seconds)))
    sizes = len(train.mean), train.text_width, span_rows
    parts = settings.backbone, settings.evidence, settings.refinement, features.encoder
    config = RetrieverConfig(*parts, *sizes, _text_digest(settings))
    items = training_items(train, span_rows, 1 if _reads_text(settings) else SFABD_QUERIES)
    loader = Loader(features, train.queries, _reads_text(settings), settings.draw_captions)
    return Task(settings, config, features, items, loader, dev.queries if dev else [], train.mean, train.std)


def _reads_text(settings: RetrievalSettings) -> bool:
    return isinstance(settings.backbone, UvcomSettings)


def _text_digest(settings: RetrievalSettings) -> str | None:
    return model_digest(settings.backbone.text_model) if isinstance(settings.backbone, SfabdSettings) else None


def _captioned(train: list[Query], settings: RetrievalSettings) -> list[Query]:
    return with_captions(train, settings.captions, settings.skip_bad) if settings.captions else train


def _encoder(settings: RetrievalSettings) -> Encoder:
    """A model that is fine-tuned keeps its own, though the settings may say where that has moved to."""
    inherited = read_config(settings.init).encoder if settings.init else None
    if not settings.audio:
        found = open_features(settings.features, settings.file_row_seconds).encoder
        require_encoder(inherited or found, found, settings.features[0])
        return found
    require(len(settings.features) <= 1, "With --audio, --features is the one folder to keep features in.")
    if not inherited:
        return Encoder.choose(settings.encoder, settings.encoding)
    require(inherited.name != "files", f"{settings.init} knows released features. Give --features.")
    found = inherited.moved_to(settings.encoding).as_it_is_now()
    require(
        not found.differences(inherited),
        f"The encoder of {settings.init}, {inherited}, has changed or is gone. "
        "Restore it, or give its new place as --encoding.model and --encoding.text_model.",
    )
    return found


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
