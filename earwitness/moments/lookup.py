"""Answering many queries with a stored model, from audio or from features."""

from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query, by_recording
from earwitness.moments.dataset import survey
from earwitness.moments.features import FeatureFolder, TypedQueries, open_features, require_encoder
from earwitness.moments.finder import Finder
from earwitness.moments.predictions import Prediction
from earwitness.moments.recordings import AudioIndex
from earwitness.moments.retriever import fingerprint, read_blueprint
from earwitness.moments.search import search_features


class Lookup:
    """Every recording is checked before the model loads, and is encoded once for all its queries."""

    def __init__(self, model: str, audio: AudioIndex | None, features: Sequence[str]) -> None:
        self.model, self.audio, self.blueprint, self.fingerprint = (
            model,
            audio,
            read_blueprint(model),
            fingerprint(model),
        )
        if not audio:
            self.features = open_features(features, self.blueprint.encoder.row_seconds or None)
            require_encoder(self.blueprint.encoder, self.features.encoder, features[0])

    def ask_everywhere(self, text: str) -> list[Query]:
        query = Query(0, " ".join(text.split()), "", place="--query")
        require(query.text, "--query is empty. Describe a sound.")
        if self.audio:
            names = self.audio.names
        elif isinstance(self.features, FeatureFolder):
            names = self.features.recordings()
            self.features = TypedQueries(self.features, self.blueprint.encoder)
        else:
            raise UserError("Released features hold only their own queries. Give --annotations.")
        return [replace(query, id=number, recording=name) for number, name in enumerate(names)]

    def predict(self, source: str, queries: Sequence[Query]) -> dict[str, Prediction]:
        """Unrefined predictions by id."""
        groups = by_recording(queries)
        if not self.audio:
            survey(source, queries, self.features, bool(self.blueprint.text_width))
            return search_features(Finder(self.model).retriever, self.features, tqdm(groups, "Searching", delay=2))
        problems = []
        for first, *_ in groups:
            try:
                self.audio.find(first.recording).check()
            except UserError as error:
                problems.append(f"{first.place}: {error}")
        report_or_skip(source, problems, queries)
        finder = Finder(self.model)
        found: dict[str, Prediction] = {}
        for own in tqdm(groups, "Searching", unit="recording", delay=2):
            predictions = finder.search(self.audio.find(own[0].recording), [query.text for query in own])
            found |= dict(zip((str(query.id) for query in own), predictions, strict=True))
        return found
