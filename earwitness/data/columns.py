"""A row's columns as a reward sees them: under the file's own names, and with numbers as numbers."""

import json
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from earwitness.data import digests
from earwitness.data.tables import Number, Row, column_name, shared
from earwitness.errors import UserError


class Columns(Mapping[str, Any]):
    """It is far smaller than a dict, since rows share one tuple of names."""

    __slots__ = ("_cells", "_names")

    def __init__(self, cells: Mapping[str, Any]) -> None:
        self._names, self._cells = shared(tuple(cells)), tuple(cells.values())

    @classmethod
    def of(cls, row: Row, without: Container[str], changed: Mapping[str, Any]) -> "Columns":
        """`without` and `changed` go by `column_name`."""
        cells = {
            header.strip(): changed.get(name, cell)
            for header, (name, cell) in zip(row.headers, row.cells.items(), strict=True)
            if name not in without
        }
        return cls(cells | {name: cell for name, cell in changed.items() if name not in row.cells})

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return plain(self._cells[self._names.index(name)])

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


def leave_out(columns: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    """`names` go by `column_name`."""
    return {name: columns[name] for name in columns if column_name(name) not in names}


def digest(columns: Mapping[str, Any]) -> str:
    """Parquet has dates and decimals, which count as their text."""
    return digests.of_bytes(json.dumps(columns, sort_keys=True, default=str).encode())


def plain(cell: Any) -> Any:
    """The table reader keeps a number as it was written, and a reward wants its value."""
    if isinstance(cell, dict):
        return {name: plain(value) for name, value in cell.items()}
    if isinstance(cell, list):
        return list(map(plain, cell))
    return json.loads(cell) if isinstance(cell, Number) else cell


def unpacked(cell: Any) -> Any:
    """A CSV file holds a list or an object as JSON in one cell."""
    if not (isinstance(cell, str) and re.match(r"""\s*(\[\s*[\]{"']|\{\s*["'])""", cell)):
        return cell
    try:
        return json.loads(cell, parse_int=Number, parse_float=Number)
    except (ValueError, RecursionError) as error:
        raise UserError(f"a cell starts like JSON and is not ({error}). Write it with json.dumps.") from error
