"""A row's choices: a list, a list written in one cell, or a column each."""

import ast
import json
import re
import string
import warnings
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from earwitness.data.tables import Row, as_text, is_missing
from earwitness.errors import require

LETTERS = string.ascii_uppercase

_LISTS = ("multi_choice", "choices", "options")
_COLUMNS = [[f"{prefix}{letter}" for letter in LETTERS.lower()] for prefix in ("choice_", "option_", "")]
_USUAL_LETTERS = 5
"""Past E, a column named by a lone letter that continues no run from A is something else, such as a count `N`."""
# A colon or a number needs a space after it: `D:maj` is a chord, and `1.5 s` is a time.
_LABELLED = re.compile(r"\s*[(\[]?(?:([A-Za-z])(?:[.)\]、]|:\s)|([1-9][0-9]?)[.)\]]\s)\s*(\S.*)", re.DOTALL)


def read_choices(row: Row, answer: str) -> tuple[str, ...]:
    listed = row.get(_LISTS)
    if listed is None:
        listed = _from_columns(row, answer) or row.get(["choice"]) or []
    if isinstance(listed, str):
        listed = _parse_list(listed)
    require(
        isinstance(listed, list) and not any(isinstance(choice, list | dict) for choice in listed),
        'the choices are not a list of texts. Write ["one", "two"], or use columns choice_a, choice_b, ...',
    )
    while listed and is_missing(listed[-1]):
        listed.pop()
    return tuple(as_text(choice) for choice in listed)


def choice_columns(row: Row) -> list[str]:
    """Those that hold the row's choices, or would if it gave them in no other way."""
    return [*_LISTS, "choice", *(name for names in _COLUMNS for name in takewhile(row.cells.__contains__, names))]


def split_labels(choices: Sequence[str]) -> list[tuple[str, str]]:
    """Each choice's label and text, or nothing unless the labels are just A, B, ... or 1, 2, ... in any order."""
    pairs = [((found[1] or found[2]).upper(), found[3]) for found in map(_LABELLED.match, choices) if found]
    runs = set(LETTERS[: len(choices)]), {str(number + 1) for number in range(len(choices))}
    return pairs if {label for label, _ in pairs} in runs else []


def without_labels(choices: Sequence[str]) -> tuple[str, ...]:
    return tuple(text for _, text in split_labels(choices)) or tuple(choices)


def _from_columns(row: Row, answer: str) -> list[Any]:
    columns = next((names for names in _COLUMNS if names[0] in row.cells), [])
    cells = [row.cells[name] for name in takewhile(row.cells.__contains__, columns)]
    for name in columns[len(cells) : _USUAL_LETTERS if columns is _COLUMNS[-1] else None]:
        require(
            row.get([name]) is None,
            f"there is a column {name} but no {columns[len(cells)]}. Name the choices in order, or rename it.",
        )
    # A CSV file can only spell out the NaN that pads a short row.
    while cells and as_text(cells[-1]).strip() in {""} | ({"NaN", "nan"} - {answer}):
        cells.pop()
    return cells


def _parse_list(cell: str) -> Any:
    """A list inside one cell, as JSON or as pandas writes it; None for anything else."""
    try:
        return json.loads(cell, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            items = ast.parse(cell.strip(), mode="eval").body
        if not isinstance(items, ast.List) or len(items.elts) > 2 * len(LETTERS):
            return None
        sources = [ast.get_source_segment(cell.strip(), item) or "" for item in items.elts]
        # NumPy prints lists with no commas, and Python would join those neighbours into one choice.
        if any(re.search(r"""(?<!\\)['"]\s+['"].""", source[1:]) for source in sources):
            return None
        pairs = zip(items.elts, sources, strict=True)
        return [None if source in ("nan", "None") else str(ast.literal_eval(item)) for item, source in pairs]
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return None
