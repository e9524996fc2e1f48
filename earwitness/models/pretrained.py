"""transformers' `from_pretrained`, held to the weights that were asked for."""

import os
from typing import Any

import torch

from earwitness.errors import require

# For a hub model with no safetensors, such as LAION's CLAP, a thread would ask another service to convert it.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"


def load_pretrained(architecture: Any, model: str, revision: str | None = None, **options: Any) -> Any:
    """In float32. transformers gives random values to parameters that a checkpoint lacks, and only logs it."""
    network, report = architecture.from_pretrained(
        model, revision=revision, dtype=torch.float32, output_loading_info=True, use_kernels=False, **options
    )
    missing = [name for name, _ in network.named_parameters() if name in report["missing_keys"]]
    require(
        not missing,
        f"{model} lacks {len(missing)} of the weights of a {architecture.__name__}, such as {', '.join(missing[:2])}. "
        "Give a whole model of that kind.",
    )
    return network
