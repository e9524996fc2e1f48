"""Settings are frozen dataclasses. These helpers mark and compare their fields."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

FREE = {"free": True}
"""Field metadata: it may change when a run resumes."""
PATH = {"input": True}
"""Field metadata: it may name a local file or folder to read."""
OUTPUT = FREE | {"output": True}
"""Field metadata: it names a place to write to."""
INPUT = FREE | PATH
"""Field metadata: it names something to read. That may move, since a run remembers its content by a hash."""


def as_dict(settings: Any) -> dict[str, Any]:
    """Plain dicts, lists and scalars, as they come back from a stored config."""
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def fixed_settings(settings: Any, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Those of `values` that may not change on resuming, by dotted name. `settings` gives their layout."""
    fixed: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        if field.metadata.get("free") or field.name not in values:
            continue
        if dataclasses.is_dataclass(group := getattr(settings, field.name)):
            fixed |= fixed_settings(group, values[field.name], f"{prefix}{field.name}.")
        else:
            fixed[prefix + field.name] = values[field.name]
    return fixed
