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


def save_checkpoint(run: Run, checkpoint: Checkpoint) -> None:
    """Older ones go only once this one is whole."""
    metadata = {"format": str(FORMAT), "step": str(checkpoint.step), "notes": json.dumps(checkpoint.notes)}
    run.write(f"{FOLDER}/step-{checkpoint.step:08}.safetensors", safetensors.numpy.save(checkpoint.tensors, metadata))
    torn = [name for name in storage.names_in(run.path(FOLDER)) if re.fullmatch(r"\.step-.*\.partial", name)]
    for name in checkpoint_names(run)[:-KEPT] + torn:
        storage.remove(run.path(f"{FOLDER}/{name}"))


def latest_checkpoint(run: Run) -> Checkpoint | None:
    if not (names := checkpoint_names(run)):
        return None
    name = f"{FOLDER}/{names[-1]}"
    content = run.read(name)
    try:
        tensors = safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise UserError(f"{run.path(name)} is damaged ({error}). Move it away to resume from an older one.") from error
    metadata = read_metadata(content)
    require(int(metadata["format"]) <= FORMAT, f"A newer Earwitness wrote {run.path(name)}. Upgrade this one.")
    return Checkpoint(int(metadata["step"]), tensors, json.loads(metadata["notes"]))


def read_metadata(content: bytes) -> dict[str, str]:
    """The safetensors library reads metadata only from local files."""
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]


def checkpoint_names(run: Run) -> list[str]:
    return [name for name in storage.names_in(run.path(FOLDER)) if re.fullmatch(r"step-\d+\.safetensors", name)]
