"""Checkpoints: weights and Adam's moments by parameter name, whatever the number of workers."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy

from earwitness.data import storage
from earwitness.errors import UserError, require
from earwitness.runs.folder import Run

FORMAT = 1
FOLDER = "checkpoints"
KEPT = 2
MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    tensors: dict[str, np.ndarray]
    """`weight/NAME`, `exp_avg/NAME` and `exp_avg_sq/NAME` for each trained parameter."""
    notes: dict[str, Any] = field(default_factory=dict)

    def part(self, kind: str) -> dict[str, np.ndarray]:
        prefix = f"{kind}/"
        return {name.removeprefix(prefix): x for name, x in self.tensors.items() if name.startswith(prefix)}


def require_some_kept(keep: int | None) -> None:
    require(keep is None or keep >= 1, "keep_checkpoints must be 1 or more, or null to keep all.")


def save_checkpoint(run: Run, checkpoint: Checkpoint, keep: int | None = KEPT) -> None:
    """All but the last `keep` go, and only once this one is whole. None keeps all."""
    metadata = {"format": str(FORMAT), "step": str(checkpoint.step), "notes": json.dumps(checkpoint.notes)}
    run.write(checkpoint_file(checkpoint.step), safetensors.numpy.save(checkpoint.tensors, metadata))
    torn = [name for name in storage.names_in(run.path(FOLDER)) if re.fullmatch(r"\.step-.*\.partial", name)]
    for name in (checkpoint_names(run)[:-keep] if keep else []) + torn:
        storage.remove(run.path(f"{FOLDER}/{name}"))


def latest_checkpoint(run: Run) -> Checkpoint | None:
    if not (names := checkpoint_names(run)):
        return None
    return read_checkpoint(run.path(f"{FOLDER}/{names[-1]}"))


def read_checkpoint(location: str) -> Checkpoint:
    content = storage.read_bytes(location)
    try:
        tensors = safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise UserError(f"{location} is damaged ({error}). Move it away to resume from an older one.") from error
    metadata = read_metadata(content)
    require("notes" in metadata, f"{location} is not a run's checkpoint. For an adapter, give its folder.")
    require(int(metadata["format"]) <= FORMAT, f"A newer Earwitness wrote {location}. Upgrade this one.")
    return Checkpoint(int(metadata["step"]), tensors, json.loads(metadata["notes"]))


def read_metadata(content: bytes) -> dict[str, str]:
    """The safetensors library reads metadata only from local files."""
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__", {})


def checkpoint_file(step: int) -> str:
    return f"{FOLDER}/step-{step:08}.safetensors"


def saved_step(run: Run) -> int:
    """That of the latest checkpoint, or 0."""
    return max((int(re.sub(r"\D", "", name)) for name in checkpoint_names(run)), default=0)


def checkpoint_names(run: Run) -> list[str]:
    return [name for name in storage.names_in(run.path(FOLDER)) if re.fullmatch(r"step-\d+\.safetensors", name)]
