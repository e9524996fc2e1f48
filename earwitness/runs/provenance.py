"""A run's record of what produced its result, and the check that a rerun is the same run.

config.yaml is written when the run starts, and never again once the run has stored anything. A resume with other
resources, paths or package versions, or with more steps, adds a line to resumes.jsonl.
"""

import importlib.metadata
import json
from collections.abc import Mapping
from functools import reduce
from typing import Any

import yaml

from earwitness.data import storage
from earwitness.data.uploads import as_submitted
from earwitness.settings import as_dict, by_name, covering, plain, unused_settings, used_values

FORMAT = 2
"""Format 1 knew audio by its name and length, and a model by samples of its files."""
CONFIG, RESUMES = "config.yaml", "resumes.jsonl"
_PACKAGES = ("earwitness", "torch", "transformers", "peft", "deepspeed", "ray", "vllm", "av")

Record = dict[str, Any]


def new_config(job: str, settings: Any, inputs: Mapping[str, Any]) -> Record:
    provenance = {"format": FORMAT, "job": job, "inputs": plain(inputs), "packages": _versions()}
    return used_values(settings, as_submitted) | {"provenance": provenance}


def stored_config(folder: str) -> Record | None:
    """None unless a run wrote the folder's config.yaml."""
    location = f"{folder}/{CONFIG}"
    try:
        stored = yaml.safe_load(storage.read_bytes(location)) if storage.exists(location) else None
    except yaml.YAMLError:
        return None
    return stored if isinstance(stored, dict) and isinstance(stored.get("provenance"), dict) else None


def current_config(folder: str) -> Record | None:
    """`stored_config` with the settings of the latest resume, such as a larger number of steps."""
    config, resumes = stored_config(folder), f"{folder}/{RESUMES}"
    if config and storage.exists(resumes):
        for name, value in json.loads(storage.read_bytes(resumes).splitlines()[-1])["settings"].items():
            *groups, last = name.split(".")
            reduce(lambda group, key: group.setdefault(key, {}), groups, config)[last] = value
    return config


def changes(settings: Any, inputs: Mapping[str, Any], stored: Record, stored_inputs: Mapping[str, Any]) -> list[str]:
    """A line for each difference that would change the result. An input stands in for a setting of its name."""
    then, now = (_used(settings, values, free=False) for values in (stored, as_dict(settings)))
    then, now = then | dict(stored_inputs), now | plain(inputs)
    return [
        f"{name}: {'its content ' * (name in inputs)}was {then.get(name)!r}, now {now.get(name)!r}"
        for name in then | now
        if then.get(name) != now.get(name)
    ]


def resume_record(settings: Any, config: Record, stored: Record) -> Record:
    """What `config` has that the `stored` one, with which the run started, has not."""
    now, then = (each["provenance"] | {"settings": _used(settings, each, free=True)} for each in (config, stored))
    record = {
        part: {name: value for name, value in now[part].items() if value != then.get(part, {}).get(name)}
        for part in ("settings", "packages")
    }
    return record | ({"inputs": now["inputs"]} if then["format"] < FORMAT else {})


def _used(settings: Any, values: Record, free: bool) -> Record:
    unused = unused_settings(settings)
    return {name: value for name, value in by_name(settings, values, free).items() if not covering(name, unused)}


def _versions() -> dict[str, str]:
    found = (next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES)
    return {name: package.version for name, package in zip(_PACKAGES, found, strict=True) if package}
