"""LoRA weights as plain arrays, and PEFT's folder format for them."""

import hashlib
import importlib
import json
import math
import posixpath
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from earwitness.data import storage
from earwitness.errors import UserError, require
from earwitness.runs.checkpoints import read_checkpoint
from earwitness.runs.provenance import current_config

if TYPE_CHECKING:
    import torch

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_DECODER_WEIGHT = re.compile(
    r"(?:(?:base_model|model|thinker|language_model)\.)*"
    rf"(layers\.\d+\.(?:self_attn|mlp)\.(?:{'|'.join(PROJECTIONS)})\.lora_[AB]\.weight)"
)
_VARIANTS = ("use_dora", "rank_pattern", "alpha_pattern", "layer_replication", "alora_invocation_tokens")


@dataclass(frozen=True)
class LoraSettings:
    """The shape of a new adapter. One given by --adapter keeps its own."""

    rank: int = 16
    """The inner width of each update."""
    alpha: float = 32.0
    """Updates are scaled by alpha / rank."""
    targets: tuple[str, ...] = PROJECTIONS
    """Projections to adapt, in every layer of the language model."""

    def __post_init__(self) -> None:
        require(self.rank >= 1 and self.alpha > 0, "lora.rank and lora.alpha must be above 0.")
        require(
            self.targets and set(self.targets) <= set(PROJECTIONS),
            f"lora.targets is {list(self.targets)}. Choose from {', '.join(PROJECTIONS)}: "
            "engines adapt the language model only, so the audio side stays frozen.",
        )


@dataclass(frozen=True)
class Adapter:
    alpha: float
    weights: dict[str, np.ndarray]
    """By name within the decoder, such as `layers.0.mlp.up_proj.lora_A.weight`.

    They are float32. On their way to a bfloat16 engine they hold bfloat16's bits as int16, since NumPy lacks it.
    """

    @property
    def rank(self) -> int:
        return next(len(weight) for name, weight in self.weights.items() if ".lora_A." in name)

    @property
    def modules(self) -> list[str]:
        return sorted({name.partition(".lora_")[0] for name in self.weights})

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(safetensors.numpy.save(self.weights, {"alpha": str(self.alpha)})).hexdigest()[:16]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(sorted({module.rpartition(".")[2] for module in self.modules}))

    @property
    def halved(self) -> bool:
        return next(iter(self.weights.values())).dtype == np.int16

    def tensors(self) -> dict[str, "torch.Tensor"]:
        import torch

        dtype = torch.bfloat16 if self.halved else torch.float32
        return {name: torch.tensor(weight).view(dtype) for name, weight in self.weights.items()}

    @classmethod
    def load(cls, location: str) -> "Adapter":
        """Read a PEFT folder or a run's checkpoint. Anything that an engine would silently ignore is refused."""
        if location.endswith(".safetensors") and not storage.names_in(location):
            return cls._from_checkpoint(location)

        import safetensors.torch  # NumPy has no bfloat16.

        files = [storage.read_bytes(storage.join(location, name)) for name in (CONFIG, WEIGHTS)]
        try:
            config, stored = json.loads(files[0]), safetensors.torch.load(files[1])
        except (ValueError, safetensors.SafetensorError) as error:
            raise UserError(f"The adapter in {location} is damaged ({error}). Copy it again.") from error
        variants = [key for key in _VARIANTS if config.get(key)]
        require(
            config.get("peft_type") == "LORA" and stored and not variants,
            f"{location} is not a plain LoRA adapter {variants or ''}. Merge it into the model with PEFT.",
        )
        weights = {}
        for name, tensor in stored.items():
            match = _DECODER_WEIGHT.fullmatch(name)
            if not match:
                raise UserError(
                    f"{location} holds {name}, but engines adapt only the language model's projections. "
                    "Merge this adapter into the model with PEFT."
                )
            weights[match[1]] = tensor.float().numpy()
        return cls(config["lora_alpha"] * (math.sqrt(config["r"]) if config.get("use_rslora") else 1), weights)

    @classmethod
    def _from_checkpoint(cls, location: str) -> "Adapter":
        checkpoint = read_checkpoint(location)
        weights = checkpoint.part("weight")
        require(
            weights and all(map(_DECODER_WEIGHT.fullmatch, weights)),
            f"{location} holds no LoRA weights. Give a checkpoint of a language model's run.",
        )
        if "alpha" in checkpoint.notes:
            return cls(checkpoint.notes["alpha"], weights)
        start = _start_of_run(location)
        adapter = cls(start.alpha, weights)
        require(
            (adapter.rank, set(adapter.targets)) == (start.rank, set(start.targets)),
            f"{location} is not of the run whose folder it is in. Put it back in its own run's checkpoints/.",
        )
        return adapter

    def save(self, location: str, decoder_path: str, base_model: str = "", **notes: str) -> None:
        """Write a PEFT folder for a model whose decoder is the submodule `decoder_path`."""
        config = {
            "peft_type": "LORA",
            "base_model_name_or_path": base_model,
            "r": self.rank,
            "lora_alpha": self.alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": [f"{decoder_path}.{module}" for module in self.modules],
        }
        weights: Any = self.tensors() if self.halved else self.weights
        writer = importlib.import_module("safetensors.torch") if self.halved else safetensors.numpy
        named = {f"base_model.model.{decoder_path}.{name}": weight for name, weight in weights.items()}
        content = writer.save(named, {"format": "pt", **notes})
        storage.write_bytes(storage.join(location, WEIGHTS), content)
        storage.write_bytes(storage.join(location, CONFIG), json.dumps(config, indent=2).encode())


def _start_of_run(checkpoint: str) -> Adapter | LoraSettings:
    """What gave its shape and scale to the run of a checkpoint that does not state its alpha."""
    config = current_config(posixpath.dirname(posixpath.dirname(storage.absolute(checkpoint))))
    unknown = f"{checkpoint} does not state its LoRA alpha"
    if not (config and (config.get("adapter") or config.get("lora"))):
        raise UserError(f"{unknown}. Put it back in its run's checkpoints/, where config.yaml gives that.")
    if not (location := config.get("adapter")):
        return LoraSettings(**config["lora"])
    start = Adapter.load(location) if storage.exists(location) else None
    if not (start and start.fingerprint == config["provenance"]["inputs"]["adapter"]):
        raise UserError(f"{unknown}, which is that of the adapter that its run started from. Restore {location}.")
    return start
