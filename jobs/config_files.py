"""Reading a --config: one of ours by name, a file or a URI, as people type them."""

import dataclasses
import json
from pathlib import Path
from typing import Any, get_args

import jsonargparse
import yaml

from earwitness import storage
from earwitness.errors import UserError, require
from earwitness.tables import column_name

CONFIGS = Path(__file__).resolve().parents[1] / "configs"
LARGEST_BYTES, MOST_ALIASES = 1 << 20, 16


def read_config(kind: Any, name: str) -> str:
    """Its settings as JSON, which jsonargparse takes in place of a path. So does a user, who may type it."""
    if name.lstrip().startswith("{"):
        return name
    ours = CONFIGS / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    location = str(ours) if ours.is_file() and not Path(name).is_file() else name
    require(storage.size(location) <= LARGEST_BYTES, f"{name} is over 1 MB. Give a YAML file of settings.")
    try:
        text = storage.read_bytes(location).decode("utf-8-sig")
        aliases = sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader))
        require(aliases <= MOST_ALIASES, f"{name} has over {MOST_ALIASES} aliases. Write the values out.")
        values = jsonargparse.get_loader("yaml")(text) or {}
        require(isinstance(values, dict), f"{name} holds no settings. Write lines such as `seed: 1`.")
        return json.dumps(_named(kind, values, name), default=str)
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8. Save it as UTF-8.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{name} is not plain YAML: {' '.join(str(error).split())}. Fix it there.") from error


def group_of(kind: Any) -> Any:
    """The settings class of a field, even an optional one; None for a plain value."""
    return next(filter(dataclasses.is_dataclass, [kind, *get_args(kind)]), None)


def _named(kind: Any, values: Any, source: str) -> Any:
    """`Learning Rate` and `learning-rate` are `learning_rate`. The keys of a plain dict, such as rewards, stay."""
    if not (isinstance(values, dict) and (group := group_of(kind))):
        return values
    kinds = {field.name: field.type for field in dataclasses.fields(group)}
    named = {column_name(str(key)): value for key, value in values.items()}
    require(len(named) == len(values), f"{source} gives a setting twice, in two spellings. Keep one.")
    return {key: _named(kinds.get(key), value, source) for key, value in named.items()}
