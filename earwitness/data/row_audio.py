"""Where a table's rows have their audio: in files that a column names, or inside a Parquet file."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from earwitness.data import digests, storage
from earwitness.data.columns import unpacked
from earwitness.data.tables import Row, as_text, column_name, is_parquet
from earwitness.errors import require

Embedded = str | list[str | None] | None
"""The cache's copy of a row's audio, or of each in its list."""


@dataclass(frozen=True, slots=True)
class RowAudio:
    row: Row
    root: str
    column: str | None
    """The one that holds this row's audio, by `column_name`."""
    embedded: Embedded

    @property
    def is_list(self) -> bool:
        return isinstance(self.embedded or self._cell, list)

    @property
    def names(self) -> list[str]:
        """As the row gives them. Audio inside the file may have an empty one."""
        return [_name(entry) for entry in _listed(self._cell)]

    def paths(self) -> list[str]:
        return [copy or self.path(name) for name, copy in zip_longest(self.names, _listed(self.embedded))]

    def path(self, entry: Any) -> str:
        require(name := _name(entry), "an entry for audio names no file. Give its path or its URI.")
        return storage.join(self.root, name)

    def as_column(self, paths: list[str]) -> dict[str, Any]:
        """Paths that a reward can open, in the shape that the row gave them."""
        return {self.column: paths if self.is_list else paths[0]} if self.column and paths else {}

    @property
    def _cell(self) -> Any:
        return unpacked(self.row.get([self.column])) if self.column else None


def audio_of(
    location: str, rows: Sequence[Row], columns: Sequence[str], audio_root: str | None, extract: bool = True
) -> Iterator[RowAudio]:
    """Of `columns`, each row's first that holds something. Unless `extract`, audio inside gets only a name."""
    root = storage.absolute(audio_root) if audio_root else posixpath.dirname(storage.absolute(location))
    binary = _binary_column(location, rows, columns)
    inside: Iterable[Embedded] = [None] * len(rows)
    if binary and extract:
        from earwitness.data import parquet

        inside = map(_cached, parquet.stream_column(location, binary))
    elif binary:
        inside = (None if any(map(_name, _listed(row.get(columns)))) else f"{location}#{row.place}" for row in rows)
    for row, embedded in zip(rows, inside, strict=True):
        column = next((name for name in columns if row.get([name]) is not None), None)
        yield RowAudio(row, root, column or (_column_of(binary) if binary and embedded else None), embedded)


def _binary_column(location: str, rows: Sequence[Row], columns: Sequence[str]) -> str | None:
    if is_parquet(location):
        from earwitness.data import parquet

        for path in parquet.binary_columns(location):
            name = _column_of(path)
            if name in columns and not all(row.get(columns[: columns.index(name)]) for row in rows):
                return path
    return None


def _column_of(path: str) -> str:
    return column_name(path.partition(".")[0])


def _cached(cell: Any) -> Any:
    if isinstance(cell, list):
        return list(map(_cached, cell))
    if not cell:
        return None
    path = storage.cache_folder("audio") / digests.of_bytes(cell)
    if not path.exists():
        storage.write_bytes(str(path), cell)
    return str(path)


def _name(entry: Any) -> str:
    return as_text(entry.get("path") if isinstance(entry, dict) else entry).strip().replace("\\", "/")


def _listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell] if _name(cell) else []
