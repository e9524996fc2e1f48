"""Answering many queries with a stored model, from audio or from features."""

import itertools
from collections.abc import Sequence

from tqdm import tqdm

from earwitness.data import digests
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments import format_1, retriever
from earwitness.moments.annotations import Query, by_recording, fingerprint
from earwitness.moments.cells import read_text
from earwitness.moments.check import Audio, Split, check_recordings, check_splits
from earwitness.moments.dataset import survey
from earwitness.moments.encoders import model_digest
from earwitness.moments.features import FeatureFolder, Features, TypedQueries, open_features, require_encoder
from earwitness.moments.finder import Finder, digest_of_model
from earwitness.moments.predictions import Prediction
from earwitness.moments.recordings import AudioIndex
from earwitness.moments.search import search_features
from earwitness.moments.settings import SfabdSettings


class Lookup:
    """Every recording is checked before the model loads, and is encoded once for all its queries."""

    def __init__(
        self, model: str, audio: Sequence[str], features: Sequence[str], annotations: str | None, texts: Sequence[str]
    ) -> None:
        """Give `audio` or `features`, and `annotations` or the `texts` to look for in every recording."""
        self.model, self.config = model, retriever.read_config(model)
        self.audio: dict[str, Audio] = {}
        self.features: Features | None = None
        index, encoder = AudioIndex(audio) if audio else None, self.config.encoder
        if not index:
            self.features = open_features(features, encoder.row_seconds or None)
            require_encoder(encoder, self.features.encoder, features[0])
        if annotations:
            (split,) = check_splits([Split(annotations)], index)
            self.queries, self.audio = split.queries, split.audio
        else:
            self.queries = self._ask_everywhere(list(dict.fromkeys(map(read_text, texts))), index)
        if self.features:
            reads_text = bool(self.config.text_width and annotations)
            self._content = survey(annotations or "The search", self.queries, self.features, reads_text).digest
        else:
            self._content = digests.of_values({name: audio.checked.digest for name, audio in self.audio.items()})

    @property
    def hashes(self) -> dict[str, object]:
        encoder, backbone = self.config.encoder, self.config.backbone
        loaded = [backbone.text_model] if isinstance(backbone, SfabdSettings) else []
        if not self.features or isinstance(self.features, TypedQueries):
            loaded += filter(None, [encoder.model, encoder.text_model])
        return {
            "model": digest_of_model(self.model),
            "encoders": list(map(model_digest, loaded)),
            "annotations": fingerprint(self.queries),
            "features" if self.features else "audio": self._content,
        }

    def format_1(self) -> dict[str, object]:
        return {"model": retriever.fingerprint(self.model), "annotations": format_1.queries_hash(self.queries)}

    def predict(self) -> dict[str, Prediction]:
        """Unrefined predictions by id."""
        finder = Finder(self.model)
        groups = tqdm(by_recording(self.queries), "Searching", unit="recording", delay=2)
        if self.features:
            return search_features(finder.retriever, self.features, groups)
        found: dict[str, Prediction] = {}
        for own in groups:
            predictions = finder.search(self.audio[own[0].recording].recording, [query.text for query in own])
            found |= dict(zip((str(query.id) for query in own), predictions, strict=True))
        return found

    def _ask_everywhere(self, texts: Sequence[str], index: AudioIndex | None) -> list[Query]:
        require(all(texts), "--query is empty. Describe a sound.")
        if index:
            results = dict(zip(index.names, check_recordings(index.recordings), strict=True))
            report_or_skip("--audio", [str(result) for result in results.values() if isinstance(result, UserError)], [])
            self.audio = {name: result for name, result in results.items() if isinstance(result, Audio)}
            names = list(self.audio)
        elif isinstance(self.features, FeatureFolder):
            require(names := self.features.recordings(), f"{self.features.folder} holds no recording's features.")
            self.features = TypedQueries(self.features, self.config.encoder)
        else:
            raise UserError("Released features hold only their own queries. Give --annotations.")
        pairs = enumerate(itertools.product(texts, names))
        return [Query(number, text, name, place="--query") for number, (text, name) in pairs]
