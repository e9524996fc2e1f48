"""A model with an adapter added to its weights, under their stored names. One shard is in memory at a time."""

import json
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from earwitness.errors import UserError, require
from earwitness.models.adapters import Adapter
from earwitness.models.family import Family
from earwitness.models.sources import ACCOMPANYING_FILES, read_json

log = logging.getLogger(__name__)

CONFIG, SINGLE, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
SHARD_PARAMETERS = 2**28
"""A shard holds at most this many, which is 1 GiB in float32, unless one tensor is larger."""
TOLERATED_ERROR = 0.02
_PRECISION = ("dtype", "torch_dtype")
_PROJECTION = re.compile(r"(?:(?:model|thinker|language_model)\.)*(layers\..+)\.weight")


class MergedModel:
    def __init__(
        self, family: Family, adapter: Adapter, dtype: str = "auto", shard_parameters: int = SHARD_PARAMETERS
    ) -> None:
        self.folder, self.adapter = family.model.source.whole_folder(), adapter
        self._stored = dict(_stored_tensors(self.folder))
        found = {name: match[1] for name in self._stored if (match := _PROJECTION.fullmatch(name))}
        modules = set(adapter.modules)
        self._adapted = {name: module for name, module in found.items() if module in modules}
        require(
            sorted(self._adapted.values()) == adapter.modules,
            f"The adapter names weights that {family.model.source.name} does not store. Export it without --merge.",
        )
        self.rounding_error = self._rounding_error()
        """What the base's own precision would add to the update, as a share of the update's norm."""
        if dtype == "auto" and "float32" in map(family.config.get, _PRECISION):
            dtype = "float32"  # Loaders widen such a model anyway, however it is stored.
        self.widened = self.rounding_error > {"auto": TOLERATED_ERROR, "base": math.inf, "float32": -1}[dtype]
        """Whether the adapted weights are stored in float32, whatever they were."""
        if self.rounding_error > TOLERATED_ERROR:
            advice = "Load the merged model in float32" if self.widened else "Leave out --dtype to avoid that"
            message = "Rounding to the base model's precision adds an error of %.0f%% of the update. %s."
            log.warning(message, 100 * self.rounding_error, advice)
        self._shards = self._plan_shards(shard_parameters)
        copies = {path.name for pattern in ACCOMPANYING_FILES for path in self.folder.glob(pattern)}
        self._copies = sorted(name for name in copies - {CONFIG, INDEX} if not name.startswith(("adapter_", "vllm_")))

    @property
    def names(self) -> list[str]:
        return [*self._copies, *self._shards, INDEX, CONFIG]

    def files(self) -> Iterator[tuple[str, bytes]]:
        """The config comes last, so that nothing loads a part of the model."""
        for name in self._copies:
            yield name, (self.folder / name).read_bytes()
        size = 0
        for shard, names in self._shards.items():
            tensors = {name: self._tensor(name) for name in names}
            size += sum(tensor.nbytes for tensor in tensors.values())
            yield shard, safetensors.torch.save(tensors, {"format": "pt"})
            del tensors
        if len(self._shards) > 1:
            places = {name: shard for shard, names in self._shards.items() for name in names}
            yield INDEX, json.dumps({"metadata": {"total_size": size}, "weight_map": places}, indent=2).encode()
        config = self._config(read_json(self.folder / CONFIG)) | ({"dtype": "float32"} if self.widened else {})
        yield CONFIG, json.dumps(config, indent=2).encode()

    def _tensor(self, name: str) -> torch.Tensor:
        base = self._read(name)
        if name not in self._adapted:
            return base
        merged = base.float() + self._update(name)
        return merged if self.widened else merged.to(base.dtype)

    def _read(self, name: str) -> torch.Tensor:
        with safetensors.safe_open(self._stored[name][0], "pt") as file:
            return file.get_tensor(name)

    def _update(self, name: str) -> torch.Tensor:
        down, up = (torch.tensor(self.adapter.weights[f"{self._adapted[name]}.lora_{x}.weight"]) for x in "AB")
        return up @ down * (self.adapter.alpha / self.adapter.rank)

    def _rounding_error(self) -> float:
        error = size = 0.0
        for name in self._adapted:
            base, update = self._read(name), self._update(name)
            require(
                base.shape == update.shape and base.is_floating_point() and base.itemsize > 1,
                f"{name} is quantised or of another shape than its update. Export the adapter without --merge.",
            )
            exact = base.float() + update
            error += float((exact.to(base.dtype).float() - exact).square().sum())
            size += float(update.square().sum())
        return math.sqrt(error / size) if size else 0.0

    def _plan_shards(self, limit: int) -> dict[str, list[str]]:
        shards, held = list[list[str]](), math.inf
        for name, (_, parameters) in self._stored.items():
            if held + parameters > limit:
                shards.append([])
                held = 0
            shards[-1].append(name)
            held += parameters
        if len(shards) == 1:
            return {SINGLE: shards[0]}
        return {f"model-{n:05}-of-{len(shards):05}.safetensors": names for n, names in enumerate(shards, 1)}

    def _config(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Loaders take their precision from it. `_name_or_path` is a path on the machine that saved it."""
        config = {key: self._config(x) if isinstance(x, dict) else x for key, x in stored.items()}
        config.pop("_name_or_path", None)
        return config | {key: "float32" for key in _PRECISION if self.widened and key in config}


def _stored_tensors(folder: Path) -> Iterator[tuple[str, tuple[Path, int]]]:
    """Each tensor's name, with its file and its number of parameters."""
    shards = set(read_json(folder / INDEX)["weight_map"].values()) if (folder / INDEX).exists() else {SINGLE}
    for path in sorted(folder / shard for shard in shards):
        try:
            with safetensors.safe_open(path, "pt") as file:
                for name in file.offset_keys():
                    yield name, (path, math.prod(file.get_slice(name).get_shape()))
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"Cannot read {path} ({error}). Download the model again.") from error
