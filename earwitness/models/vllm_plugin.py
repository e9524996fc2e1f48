"""vLLM calls this as it starts, through the entry point `vllm.general_plugins`."""

import importlib


def register() -> None:
    """vLLM has MOSS-Audio's network but cannot read its config.json. Importing the family registers a class for it."""
    importlib.import_module("earwitness.models.families.moss_audio")
