"""Where a model's files come from: a folder, an fsspec URI or a hub id."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from earwitness.data import digests, storage
from earwitness.errors import UserError, require

SMALL_FILES = ["*.json", "*.txt", "*.jinja"]
ALL_FILES = [*SMALL_FILES, "*.safetensors"]
ACCOMPANYING_FILES = [*SMALL_FILES, "*.py", "*.model", "spk_dict.pt", "LICENSE*", "NOTICE*"]
"""What a copy of a model needs beside its weights, for other programs than ours too."""


@dataclass(frozen=True)
class Source:
    """A model at a fixed revision, which every node resolves to the same files."""

    name: str
    revision: str
    """The hub's commit, or the digest of a folder's files."""
    on_hub: bool

    @classmethod
    def find(cls, name: str) -> "Source":
        if storage.exists(storage.join(name, "config.json")):
            name = storage.absolute(name)
            return cls(name, _digest(storage.local_folder(name)), on_hub=False)
        require(
            re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not storage.exists(name),
            f"{name} holds no config.json. Give a model's folder, or a hub id such as owner/name.",
        )
        return cls(name, _download(name, None, SMALL_FILES).name, on_hub=True)

    @cached_property
    def digest(self) -> str:
        """The same for a hub's model and for a copy of it in a folder. For the first, this fetches the weights."""
        return _digest(self.folder(weights=True)) if self.on_hub else self.revision

    def folder(self, weights: bool = False) -> Path:
        if not self.on_hub:
            require(
                storage.exists(self.name),
                f"This node cannot see {self.name}. Put the model on shared storage, or give a hub id or URI.",
            )
            return storage.local_folder(self.name)
        return _download(self.name, self.revision, ALL_FILES if weights else SMALL_FILES)

    def whole_folder(self) -> Path:
        """With the weights and all that accompanies them."""
        return _download(self.name, self.revision, ALL_FILES + ACCOMPANYING_FILES) if self.on_hub else self.folder()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} ({error}). Download the model again.") from error


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
    except OSError as error:
        raise UserError(
            f"{name} is no folder here, and the Hugging Face hub did not give it: {str(error).splitlines()[0]} "
            "Check the name; for a gated model, accept its terms and set HF_TOKEN."
        ) from error


def _digest(folder: Path) -> str:
    files = sorted(path for pattern in ALL_FILES for path in folder.glob(pattern))
    return digests.of_values(
        dict(zip((path.name for path in files), digests.of_files(list(map(str, files))), strict=True))
    )
