"""Findings kept by the audio's content, the analyzer's model and, for CLAP, the captions."""

import hashlib
import json
from functools import cache
from pathlib import Path

from earwitness import storage
from earwitness.tagger.catalog import Finding, Request, Spec

VERSION = 1
"""Raise it when an analyzer's findings change."""


class FindingCache:
    def __init__(self, folder: str | None) -> None:
        self.folder = storage.absolute(folder) if folder else str(storage.cache_folder("findings"))
        self._content, self._model = cache(_content_hash), cache(_model_stamp)

    def get(self, spec: Spec, request: Request) -> Finding | None:
        location = self._location(spec, request)
        return json.loads(storage.read_bytes(location)) if storage.exists(location) else None

    def put(self, spec: Spec, request: Request, finding: Finding) -> None:
        storage.write_bytes(self._location(spec, request), json.dumps(finding).encode())

    def _location(self, spec: Spec, request: Request) -> str:
        key = [
            VERSION,
            self._model(spec.model),
            self._content(request.clip.path),
            request.clip.samples,
            request.captions,
        ]
        return f"{self.folder}/{spec.name}/{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.json"


def _content_hash(location: str) -> str:
    return hashlib.sha256(storage.read_bytes(location)).hexdigest()


def _model_stamp(model: str) -> str:
    """A hub id, or a folder with the sizes and times of its files."""
    files = sorted(path.resolve() for path in Path(model).rglob("*") if path.is_file()) if model else []
    return repr([(str(file), file.stat().st_size, file.stat().st_mtime) for file in files] or model)
