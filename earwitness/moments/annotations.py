"""Annotation files: Lighthouse's JSONL, CASTELLA's source, SFABD's and MMN's JSON, and a window a row in CSV."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from earwitness import storage
from earwitness.errors import UserError, report_or_skip, require
from earwitness.tables import KEY, Number, Row, as_text, json_lines, read_table

Window = tuple[float, float]
MOST_WINDOWS = 1000

_ID = ("qid", "query_id", "hitid")
_TEXT = ("query", "description", "sentence", "caption")
_RECORDING = ("vid", "video_id", "yid", "recording", "audio_path", "audio", "file_name", "file", KEY)
_WINDOWS = ("relevant_windows", "timestamps", "windows")


@dataclass(frozen=True, slots=True)
class Query:
    id: str | int
    text: str
    recording: str
    duration: float | None = None
    windows: tuple[Window, ...] = ()
    """In seconds and as annotated: some in public sets end past the recording. A blind set has none."""
    captions: tuple[str, ...] = ()
    """Other ways to say `text`."""
    place: str = field(default="", compare=False)


def read_annotations(location: str, need_windows: bool = False, skip_bad: bool = False) -> list[Query]:
    queries: dict[Any, Query] = {}
    problems = []
    for row in read_table(location, _TEXT):
        try:
            for entry in _entries(row):
                query, one_window = _query(entry), "start" in entry.cells
                # With a window a row, the rows of one id, or else of one recording and text, are one query.
                key = str(query.id) or ((query.recording, query.text) if one_window else len(queries))
                if earlier := queries.get(key):
                    same = (earlier.recording, earlier.text) == (query.recording, query.text)
                    require(one_window and same, f"the id {query.id} is also on {earlier.place}. Change one.")
                    query = replace(earlier, windows=earlier.windows + query.windows)
                require(len(query.windows) <= MOST_WINDOWS, f"the query has over {MOST_WINDOWS} windows. Split it.")
                queries[key] = query
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    if need_windows:
        require(problems or any(q.windows for q in queries.values()), f"{location} gives no windows. Add them.")
    named = list(_with_ids(queries.values()))
    if len({str(query.id) for query in named}) < len(named):
        problems.append("some queries have ids, and the ids made up for the others collide with them. Give each a qid.")
    return report_or_skip(location, problems, named, skip_bad)


def write_annotations(location: str, queries: Iterable[Query]) -> None:
    records = (
        {"qid": q.id, "query": q.text, "duration": q.duration, "vid": q.recording, "relevant_windows": q.windows}
        | ({"captions": q.captions} if q.captions else {})
        for q in queries
    )
    storage.write_bytes(location, json_lines(records))


def by_recording(queries: Iterable[Query]) -> list[list[Query]]:
    groups: dict[str, list[Query]] = {}
    for query in queries:
        groups.setdefault(query.recording, []).append(query)
    return list(groups.values())


def fingerprint(queries: Iterable[Query]) -> str:
    return hashlib.sha256(json_lines(asdict(query) | {"place": ""} for query in queries)).hexdigest()[:16]


def read_id(cell: Any) -> str | int:
    """The official evaluator tells 1 from "1", so a JSON integer stays one."""
    integer = isinstance(cell, int) or (isinstance(cell, Number) and re.fullmatch(r"-?\d+", cell))
    return int(cell) if integer else as_text(cell).strip()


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


def _entries(row: Row) -> Iterator[Row]:
    """The queries of a row, which in the nested layouts is a whole recording."""
    cells = row.cells
    nested: Any = [{}]
    try:
        if "annotations" in cells:
            nested = [dict(entry) for entry in cells["annotations"]]
        elif "moments" in cells:
            nested = [
                {"query": moment["local_caption"], "timestamps": moment["timestamps"]} for moment in cells["moments"]
            ]
        elif "sentences" in cells:
            pairs = zip(cells["sentences"], cells["timestamps"], strict=True)
            nested = [{"query": text, "timestamps": windows} for text, windows in pairs]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"its list of queries is incomplete ({error!r}). Give each a text and timestamps.") from error
    return (Row(row.place, cells | entry) for entry in nested)


def _query(row: Row) -> Query:
    for names in (_TEXT, _RECORDING):
        require(as_text(row.get(names)).strip(), f"there is no {names[0]}. Fill it in.")
    duration = None if row.get(["duration"]) is None else read_number(row.cells["duration"])
    require(duration is None or duration > 0, f"the duration is {duration}. Give the recording's length in seconds.")
    if "start" in row.cells:
        windows = [[read_number(row.cells.get(edge)) for edge in ("start", "end")]]
        if "hitid" in row.cells:  # Otani and others' files count in percent of the recording.
            require(duration, "these times are percentages. Add a `duration` column, in seconds.")
            windows = [[edge * (duration or 0) / 100 for edge in windows[0]]]
    else:
        windows = read_lists(row.get(_WINDOWS) or [], sizes=(2,))
    for start, end in windows:
        require(0 <= start < end, f"the window [{start:g}, {end:g}] is empty, reversed or negative. Fix or remove it.")
    captions = row.get(["captions"])
    return Query(
        read_id(row.get(_ID)),
        " ".join(as_text(row.get(_TEXT)).split()),
        as_text(row.get(_RECORDING)).strip().replace("\\", "/"),
        duration,
        tuple((start, end) for start, end in windows),
        tuple(map(as_text, captions)) if isinstance(captions, list) else (),
        row.place,
    )


def _with_ids(queries: Iterable[Query]) -> Iterator[Query]:
    """The k-th query of a recording is `<recording>_<k>` if the file gives it no id, as in CASTELLA."""
    counts: dict[str, int] = {}
    for query in queries:
        counts[query.recording] = counts.get(query.recording, 0) + 1
        yield replace(query, id=f"{query.recording}_{counts[query.recording]}") if query.id == "" else query
