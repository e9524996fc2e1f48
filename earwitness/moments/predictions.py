"""Prediction files: scored, or in the DCASE submission format, where order is rank."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.data import storage
from earwitness.data.tables import Row, json_lines, read_table
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query
from earwitness.moments.cells import read_id, read_lists, read_name, read_text

WINDOWS = "pred_relevant_windows"
PREDICTIONS, RAW = "predictions.jsonl", "unrefined.jsonl"
_UNREFINED = (WINDOWS, "saliency", "row_seconds", "duration")


@dataclass(frozen=True)
class Prediction:
    windows: np.ndarray
    """[windows, 3] Start and end in seconds, and a score; the best first."""
    saliency: np.ndarray
    """[rows] How well each row of the recording fits the query."""
    row_seconds: float
    duration: float


class Matcher:
    """Says which query a row of predictions answers. An id that we made up yields to the row's recording and text."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self.known, self.answered = {str(query.id): query for query in queries}, set[str]()
        self._counts = Counter(query.recording for query in queries)
        self._asking: dict[tuple[str, str], list[str]] = defaultdict(list)
        for key, query in self.known.items():
            self._asking[query.recording, query.text].append(key)

    def claim(self, row: Row) -> str | None:
        """The id of the row's query, or None if it has none here."""
        if (key := self._match(row)) is not None:
            require(key not in self.answered, f"the query {key} comes twice. Keep one.")
            self.answered.add(key)
        return key

    def unanswered(self) -> list[str]:
        return [key for key in self.known if key not in self.answered]

    def _match(self, row: Row) -> str | None:
        key, text = str(read_id(row.cells.get("qid"))), read_text(row.cells.get("query"))
        own = self.known.get(key)
        recording = read_name(row.cells.get("vid")) or (own.recording if own else key.rpartition("_")[0])
        if own and own.id_from != "file" and recording not in self._counts:
            recording = own.recording  # The id names it too, and as the annotations spell it.
        asking = self._asking.get((recording, text), [])
        if asking and self.known[asking[0]].id_from != "file":
            free = [other for other in asking if other not in self.answered] or asking
            return key if key in free else free[0]
        if own is None:
            return None
        if own.id_from == "rows":
            require(
                text or self._counts[own.recording] == 1,
                f"the annotations have no ids, so {key} could be any query of {own.recording}. "
                "Add the `query` to each prediction, or a `qid` to each annotation.",
            )
            return None if text else key
        if text and text != own.text and (asking or recording != own.recording):
            raise UserError(
                f"{key} is {text!r} in {recording} here, and {own.text!r} in {own.recording} in the annotations. "
                "Give the annotations that these predictions were made for."
            )
        return key


def read_predictions(location: str, queries: Sequence[Query], lenient: bool = False) -> dict[str, np.ndarray]:
    """[windows, 3] by id. Unless `lenient`, the file must answer exactly these queries."""
    matcher, found, problems = Matcher(queries), {}, []
    for row in read_table(location, ["qid", WINDOWS]):
        try:
            if (identifier := matcher.claim(row)) is None:
                text = f" and the text {row.cells['query']!r}" if row.get(["query"]) else ""
                require(lenient, f"no query has the id {str(read_id(row.get(['qid'])))!r}{text}. Give its annotations.")
                continue
            require(WINDOWS in row.cells, f"there is no {WINDOWS}. Add it.")
            windows = read_lists(row.cells[WINDOWS], sizes=(2, 3))
            require(len(set(map(len, windows))) < 2, "only some windows have a score. Give all one, or none.")
            require(
                all(window[0] <= window[1] for window in windows), "a window ends before it starts. Swap its times."
            )
            if windows and len(windows[0]) == 2:
                windows = [[*window, -rank] for rank, window in enumerate(windows)]
            found[identifier] = np.array(windows).reshape(-1, 3)
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    if not lenient:
        problems += [f"the query {key} has no prediction. Add one, or set --lenient." for key in matcher.unanswered()]
    return report_or_skip(location, problems, found)


def prediction_lines(queries: Iterable[Query], predictions: Mapping[str, Prediction], scores: bool = True) -> bytes:
    def record(query: Query) -> dict[str, object]:
        found = predictions[str(query.id)]
        asked = {
            "qid": query.id,
            "query": query.text,
            "duration": query.duration or found.duration,
            "vid": query.recording,
        }
        return asked | {WINDOWS: found.windows[:, : 2 + scores].tolist()}

    return json_lines(map(record, queries))


def raw_lines(queries: Iterable[Query], predictions: Mapping[str, Prediction]) -> bytes:
    """Unrefined windows with their saliency, so that refinement can be tuned with no model."""

    def record(query: Query) -> dict[str, object]:
        found = predictions[str(query.id)]
        times = {"row_seconds": found.row_seconds, "duration": found.duration}
        return {
            "format": 1,
            "qid": query.id,
            "query": query.text,
            "vid": query.recording,
            WINDOWS: found.windows.tolist(),
            "saliency": found.saliency.tolist(),
            **times,
        }

    return json_lines(map(record, queries))


def read_unrefined(location: str, queries: Sequence[Query]) -> dict[str, Prediction]:
    """The rows of `raw_lines` for these queries."""
    matcher, found, problems = Matcher(queries), {}, []
    for row in _with_texts(location, read_table(location, ["qid"])):
        try:
            require(float(row.cells["format"]) <= 1, "a newer Earwitness wrote it. Upgrade this one.")
            windows, saliency, step, duration = (np.array(row.cells[name], float) for name in _UNREFINED)
            if not (all(np.isfinite(x).all() for x in (windows, saliency, step, duration)) and step > 0):
                raise ValueError
            found[matcher.claim(row)] = Prediction(windows.reshape(-1, 3), saliency, float(step), float(duration))
        except (KeyError, TypeError, ValueError):
            problems.append(f"{row.place}: a row needs finite {', '.join(_UNREFINED)}. Give a retrieval job's {RAW}.")
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    problems = problems or [
        f"the query {key} has no prediction. Give the annotations that it was made for." for key in matcher.unanswered()
    ]
    report_or_skip(location, problems, found)
    return {str(query.id): found[str(query.id)] for query in queries}


def _with_texts(location: str, rows: list[Row]) -> list[Row]:
    """The first release wrote each query's text only to the refined predictions, beside the unrefined ones."""
    refined = posixpath.join(posixpath.dirname(location), PREDICTIONS)
    if "query" in rows[0].cells or not storage.exists(refined):
        return rows
    asked = {
        read_id(row.get(["qid"])): {name: row.get([name]) for name in ("query", "vid")}
        for row in read_table(refined, ["qid"])
    }
    return [Row(row.place, row.cells | asked.get(read_id(row.get(["qid"])), {})) for row in rows]
