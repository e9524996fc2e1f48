"""The cells of annotations, predictions and caption tables: ids, times, windows and texts."""

import ast
import json
import math
import re
from contextlib import suppress
from typing import Any

from earwitness.data.tables import Number, as_text
from earwitness.errors import require


def read_id(cell: Any) -> str | int:
    """The official evaluator tells 1 from "1", so a JSON integer stays one."""
    integer = isinstance(cell, int) or (isinstance(cell, Number) and re.fullmatch(r"-?\d+", cell))
    return int(cell) if integer else as_text(cell).strip()


def read_name(cell: Any) -> str:
    return as_text(cell).strip().replace("\\", "/")


def read_text(cell: Any) -> str:
    return " ".join(as_text(cell).split())


def read_texts(cell: Any) -> tuple[str, ...]:
    """One text or a list of them, which inside a cell is written as JSON or as pandas writes it."""
    items = _list_in(cell) if isinstance(cell, str) and re.fullmatch(r"(?s)\s*\[\s*(['\"].*)?\]\s*", cell) else cell
    items = items if isinstance(items, list) else [items]
    require(
        not any(isinstance(item, list | dict) for item in items),
        'the captions are not a list such as ["a dog barks", "barking"]. Write them so.',
    )
    return tuple(filter(None, map(read_text, items)))


def read_number(cell: Any) -> float:
    """Such as 12.5, 12,5 or 1:02.5."""
    if isinstance(cell, Number) and math.isfinite(number := float(cell)):
        return number
    text = as_text(cell).strip()
    require(not re.fullmatch(r"\d{1,3},\d{3}", text), f"{text} could be a decimal or thousands. Use a point.")
    try:
        parts = [float(part) for part in text.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    require(len(parts) <= 3 and all(map(math.isfinite, parts)), f"{text!r} is not a number. Give seconds, as in 12.5.")
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))


def read_lists(cell: Any, sizes: tuple[int, ...]) -> list[list[float]]:
    """A list of lists of numbers, which may be JSON inside a cell. One list alone is a list of one."""
    try:
        items = json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        items = None
    if isinstance(items, list) and items and not isinstance(items[0], list):
        items = [items]
    shaped = isinstance(items, list) and all(isinstance(item, list) and len(item) in sizes for item in items)
    require(shaped, "the windows are not a list such as [[3, 7.5], [20, 24]]. Write them so.")
    return [list(map(read_number, item)) for item in items]


def _list_in(text: str) -> Any:
    """The text itself, if it only looks like a list."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if isinstance(items := parse(text.strip()), list):
                return items
    return text
