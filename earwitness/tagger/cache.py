"""Findings kept by the digests of the audio and of the analyzer's model and, for CLAP, by the captions."""

import importlib.metadata
import json

from earwitness.data import digests, storage
from earwitness.tagger.catalog import Finding, Request, Spec

FORMAT = 2
"""Raise it when an analyzer's findings change."""


class FindingCache:
    """It takes pinned specs."""

    def __init__(self, folder: str | None) -> None:
        self.folder = storage.absolute(folder) if folder else str(storage.cache_folder("findings"))
        # The speech detector's weights ship in its package, so they change with its version.
        self.detector = [package.version for package in importlib.metadata.distributions(name="silero-vad")]

    def get(self, spec: Spec, request: Request) -> Finding | None:
        location = self._location(spec, request)
        return json.loads(storage.read_bytes(location)) if storage.exists(location) else None

    def put(self, spec: Spec, request: Request, finding: Finding) -> None:
        storage.write_bytes(self._location(spec, request), json.dumps(finding).encode())

    def _location(self, spec: Spec, request: Request) -> str:
        clip = request.clip
        key = [FORMAT, self.detector, spec.version.digest, clip.digest, clip.samples, request.captions]
        return f"{self.folder}/{spec.name}/{digests.of_values(key)}.json"
