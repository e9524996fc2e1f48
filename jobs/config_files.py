"""Reading a --config: one of ours by name, a file or a URI, as people type them."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import jsonargparse
import yaml

from earwitness.data import storage
from earwitness.data.tables import column_name
from earwitness.errors import UserError, require

_ROOT = Path(__file__).resolve().parents[1]
CONFIGS = _installed if (_installed := _ROOT / "earwitness/configs").is_dir() else _ROOT / "configs"
"""The wheel has them inside the library, and a checkout at its top."""
LARGEST_BYTES, MOST_ALIASES = 1 << 20, 16


def read_config(kind: Any, name: str) -> str:
    """Its settings as JSON, which jsonargparse takes in place of a path. So does a user, who may type it.

    One that the user did not write has a `provenance`: a run's config.yaml, or one of ours.
    """
    text, source = (name, "--config") if name.lstrip().startswith("{") else (_read(name), name)
    require_unique_keys(text, source)
    with _plain_yaml(source):
        values = jsonargparse.get_loader("yaml")(text) or {}
        require(isinstance(values, dict), f"{source} holds no settings. Write lines such as `seed: 1`.")
        origin = {"provenance": {"ours": True}} if _is_ours(name, text) else {}
        return json.dumps(_named(kind, values, source) | origin, default=str)


def require_unique_keys(text: str, source: str) -> None:
    """A YAML or JSON loader would keep the last of two equal keys, and lose the first in silence."""
    with _plain_yaml(source):
        aliases = sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader))
        require(aliases <= MOST_ALIASES, f"{source} has over {MOST_ALIASES} aliases. Write the values out.")
        _check_keys(yaml.compose(text, yaml.SafeLoader), source)


def group_of(kind: Any) -> Any:
    """The settings class of a field, even an optional one; None for a plain value."""
    return next(filter(dataclasses.is_dataclass, [kind, *get_args(kind)]), None)


def _read(name: str) -> str:
    ours = CONFIGS / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    location = str(ours) if ours.is_file() and not Path(name).is_file() else name
    require(storage.size(location) <= LARGEST_BYTES, f"{name} is over 1 MB. Give a YAML file of settings.")
    try:
        return storage.read_bytes(location).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8. Save it as UTF-8.") from error


def _is_ours(name: str, text: str) -> bool:
    return any(path.stem == Path(name).stem and path.read_bytes().decode() == text for path in CONFIGS.glob("*.yaml"))


@contextmanager
def _plain_yaml(source: str) -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{source} is not plain YAML: {' '.join(str(error).split())}. Fix it there.") from error


def _check_keys(node: yaml.Node | None, source: str) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item, source)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            require(name not in lines, f"{source}, line {line}: `{name}` is also on line {lines.get(name)}. Keep one.")
            lines[name] = line
            _check_keys(value, source)


def _named(kind: Any, values: Mapping[Any, Any], source: str) -> dict[str, Any]:
    """Nested by group, however they were written."""
    nested: dict[str, Any] = {}
    seen: set[tuple[str, ...]] = set()
    for path, value in _settings_in(kind, values):
        clash = any(path[: len(other)] == other[: len(path)] for other in seen)
        require(not clash, f"{source} gives {'.'.join(path)} twice, in two spellings. Keep one.")
        seen.add(path)
        reduce(lambda group, name: group.setdefault(name, {}), path[:-1], nested)[path[-1]] = value
    return nested


def _settings_in(kind: Any, values: Mapping[Any, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """`Learning Rate` and `learning-rate` are `learning_rate`. The keys of a plain dict, such as rewards, stay."""
    kinds = {field.name: field.type for field in dataclasses.fields(kind)}
    for key, value in values.items():
        first, dot, rest = str(key).partition(".")
        group = group_of(kinds.get(name := column_name(first)))
        if group and (dot or (isinstance(value, dict) and value)):
            yield from (((name, *path), leaf) for path, leaf in _settings_in(group, {rest: value} if dot else value))
        else:
            yield (name + dot + rest,), value
