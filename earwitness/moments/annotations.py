"""Annotation files: Lighthouse's JSONL, CASTELLA's source, SFABD's and MMN's JSON, and a window a row in CSV."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from earwitness.data import storage
from earwitness.data.tables import KEY, Row, column_name, json_lines, read_table
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.cells import read_id, read_lists, read_name, read_number, read_text, read_texts

Window = tuple[float, float]
MOST_WINDOWS = 1000
ROUNDING_SECONDS = 2
"""Public sets round their durations, so that a recording can go on for this long after its own."""

_ID = ("qid", "query_id", "hitid")
_TEXT = ("query", "description", "sentence", "caption")
_RECORDING = ("vid", "video_id", "yid", "recording", "audio_path", "audio", "file_name", "file", KEY)
_WINDOWS = ("relevant_windows", "timestamps", "windows")
_LISTS = ("annotations", "moments", "sentences")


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
    id_from: Literal["file", "list", "rows"] = field(default="file", compare=False)
    """Where the file gives no id, it is `<recording>_<k>`: the k-th in the recording's list, or among its rows."""
    window_a_row: bool = field(default=False, compare=False)
    """The order of the windows is that of the rows, and so means nothing."""


def read_annotations(location: str, need_windows: bool = False, skip_bad: bool = False) -> list[Query]:
    queries, problems = inspect_annotations(location, need_windows)
    return report_or_skip(location, problems, queries, skip_bad)


def inspect_annotations(location: str, need_windows: bool = False) -> tuple[list[Query], list[str]]:
    """The sound queries, and what is wrong with the others."""
    entries: list[Row] = []
    problems = []
    for row in read_table(location, _TEXT):
        try:
            entries += _entries(row)
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    windowed = any(entry.get(("start", "end", *_WINDOWS)) not in (None, [], "[]") for entry in entries)
    require(entries or problems, f"{location} has no queries. Add them.")
    require(windowed or problems or not need_windows, f"{location} gives no windows. Add them.")
    _refuse_event_lengths(location, entries)

    queries: dict[str, Query] = {}
    timed: dict[str, Query] = {}
    for entry, identifier in zip(entries, _ids(entries), strict=True):
        try:
            query = _query(entry, identifier)
            require(query.windows or not windowed, "there is no window, as the other queries have. Fill it in.")
            _require_duration(query, timed.get(query.recording))
            queries[str(query.id)] = _joined(queries.get(str(query.id)), query, entry)
        except UserError as error:
            problems.append(f"{entry.place}: {error}")
            continue
        if query.duration:
            timed.setdefault(query.recording, query)
    return list(queries.values()), problems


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


def require_within(query: Query, seconds: float) -> None:
    """`seconds` is the true length of its recording."""
    for start, end in query.windows:
        if start > seconds + ROUNDING_SECONDS:
            raise UserError(
                f"the window [{start:g}, {end:g}] starts after {query.recording} ends, at {seconds:.1f} s. "
                "Give times in seconds, and the whole recording."
            )


def fingerprint(queries: Iterable[Query]) -> str:
    """Stored runs hold this digest, so what goes into it cannot change."""
    names = ("id", "text", "recording", "duration", "windows", "captions")
    records = ({name: getattr(query, name) for name in names} | {"place": ""} for query in queries)
    return hashlib.sha256(json_lines(records)).hexdigest()[:16]


def _entries(row: Row) -> Iterator[Row]:
    """The queries of a row, which in the nested layouts is a whole recording."""
    cells = row.cells
    if not (name := next((name for name in _LISTS if name in cells), None)):
        yield row
        return
    nested = cells[name]
    require(isinstance(nested, list), f"its {name} are not a list. Give each query a text and timestamps.")
    if name == "sentences":
        times = cells.get("timestamps")
        require(isinstance(times, list) and len(times) == len(nested), "give it timestamps for each of its sentences.")
        nested = [{"query": text, "timestamps": own} for text, own in zip(nested, times or [], strict=True)]
    for number, entry in enumerate(nested, 1):
        own = {column_name(key): cell for key, cell in entry.items()} if isinstance(entry, dict) else {}
        if name == "moments":
            own = {"query": own.get("local_caption"), "timestamps": own.get("timestamps")}
        yield Row(f"{row.place}, query {number}", cells | own)


def _ids(entries: Sequence[Row]) -> Iterator[str | int]:
    """The k-th query of a recording is `<recording>_<k>` if the file gives it no id, as in CASTELLA.

    Bad queries count too, so that leaving one out renames no other.
    """
    counts: Counter[str] = Counter()
    made_up: dict[tuple[str, str], str] = {}
    for entry in entries:
        if (identifier := read_id(entry.get(_ID))) == "":
            recording, text = read_name(entry.get(_RECORDING)), read_text(entry.get(_TEXT))
            # With a window a row, the rows of one recording and text are one query.
            if not ("start" in entry.cells and (recording, text) in made_up):
                counts[recording] += 1
                made_up[recording, text] = f"{recording}_{counts[recording]}"
            identifier = made_up[recording, text]
        yield identifier


def _query(entry: Row, identifier: str | int) -> Query:
    cell, recording = entry.get(_TEXT), read_name(entry.get(_RECORDING))
    require(text := read_text(cell), "there is no query. Fill it in.")
    require(not isinstance(cell, list | dict), "the query is not one text. Give the others as `captions`.")
    require(recording, "there is no vid. Fill it in.")
    duration, windows = _times(entry)
    for start, end in windows:
        if not 0 <= start < end:
            raise UserError(f"the window [{start:g}, {end:g}] is empty, reversed or negative. Fix or remove it.")
        if duration and start > duration:  # CASTELLA has windows that start at a duration which was rounded down.
            raise UserError(
                f"the window [{start:g}, {end:g}] starts after the duration, {duration:g} s. "
                "Give times in seconds, and the whole recording's length as the duration."
            )
    captions = read_texts(entry.cells["captions"]) if "captions" in entry.cells else ()
    id_from: Any = "file" if read_id(entry.get(_ID)) != "" else "list" if entry.cells.keys() & _LISTS else "rows"
    window_a_row = "start" in entry.cells
    return Query(identifier, text, recording, duration, tuple(windows), captions, entry.place, id_from, window_a_row)


def _times(entry: Row) -> tuple[float | None, list[Window]]:
    """The duration and the windows, in seconds."""
    duration = None if entry.get(["duration"]) is None else read_number(entry.cells["duration"])
    require(duration is None or duration > 0, f"the duration is {duration}. Give the recording's length in seconds.")
    if entry.get(["start", "end"]) is None:
        windows = read_lists(entry.get(_WINDOWS) or [], sizes=(2,))
    else:
        for edge in ("start", "end"):
            require(entry.get([edge]) is not None, f"the window has no {edge}. Fill it in.")
        windows = [[read_number(entry.cells[edge]) for edge in ("start", "end")]]
        if "hitid" in entry.cells:  # Otani and others' files count in percent of the recording.
            require(duration, "these times are percentages. Add a `duration` column, in seconds.")
            return duration, [(start * (duration or 0) / 100, end * (duration or 0) / 100) for start, end in windows]
    if entry.get(["fps"]) is not None and _in_frames(entry, windows, duration):
        require((fps := read_number(entry.cells["fps"])) > 0, f"the fps is {fps:g}. Give the frames in a second.")
        frames = entry.get(["num_frames"])
        duration = duration or (read_number(frames) / fps if frames is not None else None)
        return duration, [(start / fps, end / fps) for start, end in windows]
    return duration, [(start, end) for start, end in windows]


def _in_frames(entry: Row, windows: list[list[float]], duration: float | None) -> bool:
    """Beside an `fps`, MMN's `timestamps` count frames, and it gives no duration. Lighthouse's are always seconds."""
    edges = [edge for window in windows for edge in window]
    if "relevant_windows" in entry.cells or not edges or not all(edge.is_integer() for edge in edges):
        return False
    require(
        max(edges) > duration + ROUNDING_SECONDS if duration else "timestamps" in entry.cells,
        "there is an `fps`, so these times could be frames or seconds. Give seconds, and remove `fps`.",
    )
    return True


def _refuse_event_lengths(location: str, entries: Sequence[Row]) -> None:
    """It is the column that is wrong, so leaving out rows would not help."""
    late = None
    for entry in entries:
        try:
            duration, windows = _times(entry)
        except UserError:
            continue
        if duration and windows:
            if abs(sum(end - start for start, end in windows) - duration) > 0.11:
                return
            late = late or (entry if max(end for _, end in windows) > duration + 0.11 else None)
    if late:
        raise UserError(
            f"{location}, {late.place}: the duration is the length of the window, as in every row. "
            "Give the whole recording's length, or remove the column."
        )


def _require_duration(query: Query, earlier: Query | None) -> None:
    if earlier and earlier.duration and query.duration and abs(query.duration - earlier.duration) > 1:
        raise UserError(
            f"the duration of {query.recording} is {query.duration:g} s here, and {earlier.duration:g} s on "
            f"{earlier.place}. Give the whole recording's length in both."
        )


def _joined(earlier: Query | None, query: Query, entry: Row) -> Query:
    """A window that comes twice counts once, unless each window is one annotator's answer."""
    if earlier:
        require(
            query.window_a_row and (earlier.recording, earlier.text) == (query.recording, query.text),
            f"the id {query.id} is also on {earlier.place}. Give each query a qid of its own.",
        )
        query = replace(earlier, windows=earlier.windows + query.windows, duration=earlier.duration or query.duration)
    if len(set(query.windows)) < len(query.windows) and not entry.cells.keys() & {"hitid", "annotations"}:
        query = replace(query, windows=tuple(dict.fromkeys(query.windows)))
    require(len(query.windows) <= MOST_WINDOWS, f"the query has over {MOST_WINDOWS} windows. Split it.")
    return query
