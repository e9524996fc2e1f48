"""The one table reader, for JSON, JSONL, CSV and Parquet as people and spreadsheets save them, and the writers."""

import csv
import io
import itertools
import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import Any

from earwitness.data import storage
from earwitness.errors import UserError, require

LARGEST_BYTES, MOST_ROWS = 4 << 30, 5_000_000
LARGEST_ZIPPED_BYTES = 256 << 20
HEADER_WITHIN_ROWS = 20
KEY = "key"
"""The column that gets a row's key, where a file is one object of rows."""

# Apostrophes count as a formula's start too, so that the one that we add can always be told from the text's own.
_FORMULA = re.compile(r"'*+(?:[\t\r\n]|\s*+[=+\-@\uff1d\uff0b\uff0d\uff20])")


class Number(str):
    """A JSON number, as it was written."""


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Such as "line 7", for messages."""
    cells: dict[str, Any]
    """By `column_name`. Numbers in text formats stay as they were written."""
    headers: tuple[str, ...] = ()
    """The names of the cells as the file spells them."""

    def get(self, names: Iterable[str]) -> Any:
        """The first of these columns that holds something, or None."""
        for name in names:
            if not is_missing(cell := self.cells.get(name)) and cell != "":
                return cell
        return None


@cache
def column_name(header: str) -> str:
    """`Audio Path`, `audio-path` and `audio_path` are one column."""
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


@lru_cache(1024)
def shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One copy of these names for all the rows that have them."""
    return names


def read_table(location: str, key_columns: Sequence[str]) -> list[Row]:
    """Read every row. In a CSV file, the header is the first row that has one of `key_columns`."""
    suffix = PurePosixPath(location).suffix.lower()
    require(
        suffix in _READERS or is_parquet(location),
        f"Cannot tell the format of {location}. Give a file whose name ends in {', '.join(_READERS)} or .parquet.",
    )
    _check_size(location, suffix)
    records = (
        _parquet(location) if is_parquet(location) else _READERS[suffix](storage.read_bytes(location), key_columns)
    )
    try:
        rows = [_row(place, record) for place, record in records]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{location}, line {line}: this is not UTF-8. Save the file as UTF-8.") from error
    except RecursionError as error:
        raise UserError(f"{location} is nested hundreds of levels deep. Give one flat object a row.") from error
    except UserError as error:
        raise UserError(f"{location}, {error}") from error
    require(rows, f"{location} has no rows.")
    return rows


def is_parquet(location: str) -> bool:
    return location.lower().endswith(".parquet")


def is_missing(value: Any) -> bool:
    """pandas writes NaN where a cell is empty."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any) -> str:
    """A cell as its author wrote it: `true` and `8.70` stay just that."""
    if is_missing(value):
        return ""
    return str(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records).encode()


def csv_bytes(rows: Iterable[Sequence[str]], exact: bool = False) -> bytes:
    """A cell that a spreadsheet would evaluate gets an apostrophe in front, unless the text must be `exact`."""
    text = io.StringIO()
    plain, quoted = csv.writer(text), csv.writer(text, quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [cell if exact or not _FORMULA.match(cell) else f"'{cell}" for cell in row]
        # Readers, ours too, drop the spaces that start a cell with no quotes.
        (quoted if any(cell.startswith(" ") for cell in cells) else plain).writerow(cells)
    return text.getvalue().encode()


def unescaped(cell: str) -> str:
    """A cell less the apostrophe that `csv_bytes` gave it."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


Records = Iterator[tuple[str, Any]]


def _check_size(location: str, suffix: str) -> None:
    """Rows are counted before the file is held in memory: a CSV file's lines, or a JSON file's objects."""
    size, rows = storage.size(location), 0
    if is_parquet(location):
        from earwitness.data import parquet

        size, rows = parquet.measure(location)
    elif MOST_ROWS < size <= LARGEST_BYTES:
        system, path = storage.locate(location)
        with system.open(path) as file:
            while rows <= MOST_ROWS and (block := file.read(1 << 24)):
                rows += block.count(b"{" if _READERS[suffix] is _json else b"\n")
    require(
        size <= LARGEST_BYTES,
        f"{location} holds over {LARGEST_BYTES >> 30} GB. Split it, or keep the audio in files of its own.",
    )
    require(rows <= MOST_ROWS, f"{location} has over {MOST_ROWS:,} rows. Split it.")


def _row(place: str, record: Any) -> Row:
    require(isinstance(record, dict), f"{place}: this is not an object. Give one {{...}} for each row.")
    cells = {column_name(name): value for name, value in record.items()}
    require(len(cells) == len(record), f"{place}: two columns differ only in case or spacing. Rename one.")
    return Row(place, cells, shared(tuple(record)))


def _json(content: bytes, _: Sequence[str]) -> Records:
    """An array of objects, an object of objects, or objects one after another."""
    text = content.decode("utf-8-sig")
    decoder = json.JSONDecoder(parse_int=Number, parse_float=Number, object_pairs_hook=_object)
    something = re.compile(r"\S")
    line, counted, end = 1, 0, 0
    while found := something.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise UserError(f"line {error.lineno}: this is not JSON ({error.msg}). Fix it there.") from error
        except KeyError as error:
            line += text.count("\n", counted, _repeated_key(text, counted))
            raise UserError(f"line {line}: the key {error} comes twice in one object. Keep one.") from error
        if isinstance(value, list):
            yield from ((f"item {number}", record) for number, record in enumerate(value, 1))
        elif isinstance(value, dict) and value and all(isinstance(record, dict) for record in value.values()):
            yield from ((f"key {key}", {KEY: key} | record) for key, record in value.items())
        else:
            yield f"line {line}", value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left to itself, `json` keeps the last of a key's values without a word."""
    record = {}
    for key, value in pairs:
        if key in record:
            raise KeyError(key)
        record[key] = value
    return record


def _repeated_key(text: str, start: int) -> int:
    """Where the key is that `_object` refused, which `json` does not tell."""
    objects: list[list[tuple[str, int]]] = []
    for token in re.compile(r"""("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]""").finditer(text, start):
        if token[0] == "{":
            objects.append([])
        elif token[2]:
            objects[-1].append((json.loads(token[1]), token.start()))
        elif token[0] == "}":
            first: dict[str, int] = {}
            for key, offset in objects.pop():
                if first.setdefault(key, offset) != offset:
                    return offset
    return start


def _csv(content: bytes, key_columns: Sequence[str]) -> Records:
    text = content.decode("utf-8-sig")
    csv.field_size_limit(1 << 24)
    delimiter, start = _find_header(text, key_columns)
    # Unless it is strict, an unclosed quote swallows every later row without a word.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = next(itertools.islice(reader, start, None))
        names = [column_name(name) for name in header if name.strip()]
        require(len(set(names)) == len(names), f"line {reader.line_num}: a column is named twice. Rename one.")
        line = reader.line_num + 1
        for cells in reader:
            require(
                not "".join(cells[len(header) :]).strip(),
                f"line {line}: there are more cells than columns. Put quotes around text with a {delimiter!r}.",
            )
            if "".join(cells).strip() and cells != header:
                yield f"line {line}", {n: cell for n, cell in zip(header, cells, strict=False) if n.strip()}
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"line {line}: {error}. Close its quotes, and double any quote inside them.") from error


def _find_header(text: str, key_columns: Sequence[str]) -> tuple[str, int]:
    """The separator and the row that give the widest header with a key column."""
    candidates = []
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text[: 1 << 16], newline=""), delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(itertools.islice(rows, HEADER_WITHIN_ROWS)):
            if any(column_name(cell) in key_columns for cell in cells):
                candidates.append((-sum(bool(cell.strip()) for cell in cells), index, delimiter))
    require(candidates, f"line 1: there is no header with a column named {' or '.join(key_columns)}. Add one.")
    _, index, delimiter = min(candidates)
    return delimiter, index


def _zip(content: bytes, key_columns: Sequence[str]) -> Records:
    """One CSV file, as a submission is sent."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = [file for file in archive.infolist() if not file.filename.startswith("__MACOSX/")]
            tables = [file for file in files if file.filename.lower().endswith(".csv")]
            require(len(tables) == 1, f"as a zip: it holds {len(tables)} CSV files. Unpack it, and give one.")
            require(tables[0].file_size <= LARGEST_ZIPPED_BYTES, "as a zip: its table is too large. Unpack it.")
            with archive.open(tables[0]) as file:
                content = file.read(LARGEST_ZIPPED_BYTES)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"as a zip: {error}. Give the CSV file itself.") from error
    require(content.count(b"\n") <= MOST_ROWS, f"as a zip: its table has over {MOST_ROWS:,} rows. Split it.")
    yield from _csv(content, key_columns)


def _parquet(location: str) -> Records:
    from earwitness.data import parquet

    return ((f"row {number}", record) for number, record in enumerate(parquet.read_records(location), 1))


_READERS: dict[str, Callable[[bytes, Sequence[str]], Records]] = {
    ".jsonl": _json,
    ".json": _json,
    ".ndjson": _json,
    ".csv": _csv,
    ".tsv": _csv,
    ".zip": _zip,
}
