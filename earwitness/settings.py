"""Settings are frozen dataclasses. These helpers mark and compare their fields.

A job's class may have a method `unused()`, which maps the dotted name of each setting or group that has no effect,
given the others, to the reason. A job refuses those, and a run neither records nor compares them.
"""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

FREE = {"free": True}
"""Field metadata: it may change when a run resumes."""
PATH = {"input": True}
"""Field metadata: it may name a local file or folder to read."""
OUTPUT = FREE | {"output": True}
"""Field metadata: it names a place to write to."""
INPUT = FREE | PATH
"""Field metadata: it names something to read. That may move, since a run remembers its content by a digest."""


def plain(value: Any) -> Any:
    """Plain dicts, lists and scalars, as they come back from a stored config."""
    return json.loads(json.dumps(value))


def as_dict(settings: Any) -> dict[str, Any]:
    return plain(dataclasses.asdict(settings))


def by_name(settings: Any, values: Mapping[str, Any], free: bool = True) -> dict[str, Any]:
    """Nested `values` by dotted name, with the default for each that they lack. `settings` gives their layout.

    With `free` false, those that may change on resuming are left out.
    """
    return dict(_leaves(settings, values, free, ""))


def unused_settings(settings: Any) -> dict[str, str]:
    return settings.unused() if hasattr(settings, "unused") else {}


def covering(name: str, groups: Iterable[str]) -> str | None:
    """The one of `groups` that is the setting `name` or holds it."""
    return next((group for group in groups if f"{name}.".startswith(f"{group}.")), None)


def used_values(settings: Any, change_path: Callable[[str], str]) -> dict[str, Any]:
    """`as_dict` of the settings that have an effect, with each input's path changed."""
    unused = unused_settings(settings)

    def used(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for field in dataclasses.fields(group):
            value = getattr(group, field.name)
            if prefix + field.name in unused:
                continue
            if dataclasses.is_dataclass(value):
                value = dict(used(value, f"{prefix}{field.name}."))
            elif value and field.metadata.get("input"):
                value = change_path(value) if isinstance(value, str) else list(map(change_path, value))
            yield field.name, value

    return plain(dict(used(settings, "")))


def _leaves(settings: Any, values: Mapping[str, Any], free: bool, prefix: str) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(settings):
        if field.metadata.get("free") and not free:
            continue
        value = values.get(field.name, default := _default(field))
        if dataclasses.is_dataclass(group := getattr(settings, field.name)) and isinstance(value, dict):
            yield from _leaves(group, (default or {}) | value, free, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, value


def _default(field: dataclasses.Field[Any]) -> Any:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if default is dataclasses.MISSING:
        return None
    return as_dict(default) if dataclasses.is_dataclass(default) else plain(default)
