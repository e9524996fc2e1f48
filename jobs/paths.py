"""Making a job's paths absolute, since its actors run in other folders.

`ray job submit --working-dir` runs a job in a temporary copy that Ray deletes. So results go under the
folder where the cluster was started, and an input that the copy lacks is looked for there too.
"""

import dataclasses
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from earwitness.data import storage
from earwitness.data.uploads import is_uploaded
from earwitness.errors import require, without_secrets
from earwitness.pocket.settings import NAME as POCKET


def anchor_paths(settings: Any) -> Any:
    here = os.getcwd()
    return _anchored(settings, here, _cluster_folder() if is_uploaded(here) else here)


def _anchored(settings: Any, here: str, lasting: str) -> Any:
    def locate(use: Mapping[str, bool], name: str) -> str:
        """An input that is in neither folder, such as a hub id, stays as it is unless the job would make it."""
        require(
            without_secrets(name) == name,
            f"{name} holds a password or a token, which logs and the stored config would show. "
            "Give credentials in the environment instead, such as AWS_SECRET_ACCESS_KEY or FSSPEC_<PROTOCOL>_PASSWORD.",
        )
        name = name.replace("\\", "/")
        if use.get("model") and name == POCKET and not os.path.exists(f"{POCKET}/config.json"):
            return name  # A folder of that name, such as this run's own, is no model.
        if use.get("input"):
            name = next(filter(os.path.exists, [storage.join(here, name), storage.join(lasting, name)]), name)
        return storage.join(lasting, name) if use.get("output") else name

    changes: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            changes[field.name] = _anchored(value, here, lasting)
        elif value and (field.metadata.get("input") or field.metadata.get("output")):
            place = partial(locate, field.metadata)
            changes[field.name] = place(value) if isinstance(value, str) else list(map(place, value))
    return dataclasses.replace(settings, **changes)


def _cluster_folder() -> str:
    """A job descends from the raylet, which stays in the folder of `ray start`."""
    for parent in psutil.Process().parents():
        if parent.name() == "raylet" and os.access(parent.cwd(), os.W_OK):
            return parent.cwd()
    return str(Path.home())
