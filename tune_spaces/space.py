"""A search space as users write it: for each setting, a list of values or a range."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic

from earwitness.errors import UserError, require
from earwitness.settings import covering, unused_settings

Settings = TypeVar("Settings")
Point = dict[str, Any]
"""A value for each setting of a space, by dotted name."""
LARGEST_GRID = 2000


@pydantic.with_config(extra="forbid", allow_inf_nan=False)
@dataclass(frozen=True)
class Range:
    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False

    def values(self) -> list[float]:
        assert self.step
        count = math.floor((self.high - self.low) / self.step + 1e-9) + 1
        require(count <= LARGEST_GRID, f"A range has {count} values, and the limit is {LARGEST_GRID}. Raise its step.")
        return [round(self.low + index * self.step, 12) for index in range(count)]


Space = dict[str, Range | list[Any]]
"""A range with a step is spelled out as a list."""


def read_space(written: Mapping[str, Any], settings: Any, allowed: Sequence[str]) -> Space:
    """Every listed value, and each end of a range, is tried on `settings` now. `allowed` are its fields to vary."""
    require(written, "The space is empty. Name a setting in it.")
    space = {name: _dimension(name, values) for name, values in written.items()}
    for name, values in space.items():
        require(name.partition(".")[0] in allowed, f"This sweep cannot vary {name}. It takes: {', '.join(allowed)}.")
        for value in _tried(values):
            vary(settings, {name: value})
    for name in space:
        _require_effect(name, space, settings)
    return space


def grid(space: Space) -> list[Point]:
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    require(lists == space, f"This sweep tries a whole grid. Give a step to {', '.join(space.keys() - lists)}.")
    size = math.prod(map(len, lists.values()))
    require(size <= LARGEST_GRID, f"The space has {size} points, and the limit is {LARGEST_GRID}. Take larger steps.")
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def value_of(settings: Any, name: str) -> Any:
    group, _, rest = name.partition(".")
    return value_of(getattr(settings, group), rest) if rest else getattr(settings, group)


def vary(settings: Settings, point: Point, prefix: str = "") -> Settings:
    """A copy with the point's values, checked as the user's own would be."""
    fields = dataclasses.fields(settings) if dataclasses.is_dataclass(settings) else ()
    kinds, changes = {field.name: field.type for field in fields}, {}
    for name in dict.fromkeys(key.partition(".")[0] for key in point):
        require(name in kinds, f"The space names {prefix}{name}, which is no setting. --help lists them.")
        if inner := {key.partition(".")[2]: value for key, value in point.items() if key.startswith(f"{name}.")}:
            changes[name] = vary(getattr(settings, name), inner, f"{prefix}{name}.")
        else:
            changes[name] = _validated(kinds[name], point[name], f"{prefix}{name} cannot be {point[name]!r}")
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


def _tried(values: Range | list[Any]) -> Sequence[Any]:
    return (values.low, values.high) if isinstance(values, Range) else values


def _require_effect(name: str, space: Space, settings: Any) -> None:
    """With the settings as given, or with another of the space's values."""
    points = [{other: value} for other, values in space.items() for value in _tried(values)]
    unused = (unused_settings(vary(settings, point)) for point in points)
    reasons = [each[group] for each in unused if (group := covering(name, each))]
    if len(reasons) == len(points):
        raise UserError(f"The space varies {name}, which has no effect {reasons[0]}. Give a --space without it.")


def _dimension(name: str, written: Any) -> Range | list[Any]:
    if isinstance(written, list) and written:
        return written
    bounds = _validated(Range, written, f"give {name} a list of values, or {{low, high}} with an optional step or log")
    require(
        bounds.low < bounds.high and (bounds.step is None or bounds.step > 0),
        f"In the space, {name} needs low below high, and a step above 0.",
    )
    require(
        not bounds.log or (bounds.low > 0 and not bounds.step),
        f"In the space, {name} has log: true, which needs low above 0 and no step.",
    )
    return bounds.values() if bounds.step else bounds


def _validated(kind: Any, value: Any, complaint: str) -> Any:
    try:
        return pydantic.TypeAdapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        raise UserError(f"In the space, {complaint}. {error.errors()[0]['msg']}.") from error
