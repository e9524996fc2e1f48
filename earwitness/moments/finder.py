"""A model, a file and a query give ranked windows."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import NamedTuple

import torch

from earwitness.data import digests, storage
from earwitness.errors import require
from earwitness.moments.batches import EncodedQuery
from earwitness.moments.encoders import require_unchanged
from earwitness.moments.encoders.base import AudioEncoder, TextEncoder
from earwitness.moments.predictions import Prediction
from earwitness.moments.recordings import Recording
from earwitness.moments.refinement import refine
from earwitness.moments.retriever import CONFIG, WEIGHTS, Retriever, read_config
from earwitness.moments.search import NO_WINDOWS, Search, search
from earwitness.moments.settings import SfabdSettings


class Moment(NamedTuple):
    start: float
    end: float
    score: float


class Finder:
    def __init__(self, model: str | PathLike[str], device: str | None = None) -> None:
        """`model` is the model/ folder of uvcom_train or sfabd_train. It names its own encoders."""
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.config = read_config(str(model))
        if isinstance(self.config.backbone, SfabdSettings):
            require_unchanged(self.config.backbone.text_model, self.config.text_digest)
        self.retriever = Retriever.load(str(model), self.device)

    def find(self, audio: str | PathLike[str], query: str) -> list[Moment]:
        """Up to ten windows in seconds, the best first."""
        return self.find_all(audio, [query])[query]

    def find_all(self, audio: str | PathLike[str], queries: Sequence[str]) -> dict[str, list[Moment]]:
        """The same for several queries, for which the recording is encoded once."""
        found = refine(
            dict(zip(queries, self.search(Recording(str(audio)), queries), strict=True)), self.config.refinement
        )
        return {query: [Moment(*window) for window in own.windows.tolist()] for query, own in found.items()}

    def search(self, recording: Recording, queries: Sequence[str]) -> list[Prediction]:
        """Unrefined windows, with saliency."""
        texts = [" ".join(query.split()) for query in queries]
        require(texts and all(texts) and not isinstance(queries, str), "Give a list of queries, none of them empty.")
        encoder = self._audio
        states = self._text(texts) if self.config.text_width else [None] * len(texts)
        encoded = [EncodedQuery(text, own, NO_WINDOWS) for text, own in zip(texts, states, strict=True)]
        rows = encoder.rows(recording.blocks(encoder.rate))
        return search(self.retriever, [Search(rows, encoder.row_seconds, lambda: encoder.seconds, encoded)])[0]

    @cached_property
    def _audio(self) -> AudioEncoder:
        encoder = self.config.encoder
        require(encoder.name != "files", f"This model knows only released {encoder.model} features. Give --features.")
        return encoder.audio(self.device)

    @cached_property
    def _text(self) -> TextEncoder:
        return self.config.encoder.text(self.device)


def digest_of_model(folder: str) -> str:
    return digests.of_values(digests.of_files([storage.join(folder, name) for name in (CONFIG, WEIGHTS)]))
