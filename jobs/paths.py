"""Relative paths in a submitted job.

`ray job submit --working-dir` runs a job in a temporary copy that Ray deletes. So results go under the
folder where the cluster was started, and an input that the copy lacks is looked for there too.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

import psutil

from earwitness import storage


def anchor_paths(settings: Any) -> Any:
    if not _is_temporary(Path.cwd()):
        return settings
    home = _cluster_folder()

    def find(name: str) -> str:
        there = storage.join(home, name)
        return there if not os.path.exists(name) and not storage.is_remote(name) and os.path.exists(there) else name

    changes: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.name == "out":
            changes["out"] = storage.join(home, value)
        elif field.metadata.get("input") and value:
            changes[field.name] = find(value) if isinstance(value, str) else [find(name) for name in value]
    return dataclasses.replace(settings, **changes)


def _is_temporary(folder: Path) -> bool:
    return "runtime_resources" in folder.parts


def _cluster_folder() -> str:
    """A job descends from the raylet, which stays in the folder of `ray start`."""
    for parent in psutil.Process().parents():
        if parent.name() == "raylet" and os.access(parent.cwd(), os.W_OK):
            return parent.cwd()
    return str(Path.home())
