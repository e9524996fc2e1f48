"""Which weights an analyzer's model is: a folder is known by its content, and a hub model by its revision."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from earwitness.data import digests
from earwitness.errors import UserError


@dataclass(frozen=True)
class Version:
    digest: str = ""
    revision: str | None = None
    """The commit of a hub model."""
    problem: str = ""
    """Why the model was not found. It is reported together with the failures of the other analyzers."""


def find_version(model: str, config_file: str) -> Version:
    import huggingface_hub

    try:
        if not os.path.isdir(model):
            revision = Path(huggingface_hub.hf_hub_download(model, config_file)).parent.name
            return Version(revision, revision)
        if not Path(model, config_file).is_file():
            return Version(problem=f"The folder holds no {config_file}.")
        files = list(_files(model))
        names = [os.path.relpath(file, model) for file in files]
        return Version(digests.of_values(dict(zip(names, digests.of_files(files), strict=True))))
    except UserError as error:
        return Version(problem=str(error))
    except (OSError, ValueError) as error:
        return Version(problem=f"It is no folder here, and the hub did not give it. {error}")


def _files(folder: str) -> Iterator[str]:
    """Through links, as the loaders go. Hidden entries are git's and the hub client's, and change with no weight."""
    for entry in os.scandir(folder):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _files(entry.path)
        elif entry.is_file():
            yield entry.path
