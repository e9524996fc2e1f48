"""Prediction files: scored, or in the DCASE submission format, where order is rank."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query, read_id, read_lists
from earwitness.tables import as_text, json_lines, read_table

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


def read_predictions(location: str, queries: Sequence[Query], lenient: bool = False) -> dict[str, np.ndarray]:
    """[windows, 3] by id. Unless `lenient`, the file must have exactly the ids of `queries`."""
    known, found, problems = {str(query.id): query for query in queries}, {}, []
    for row in read_table(location, ["qid"]):
        identifier = str(read_id(row.get(["qid"])))
        try:
            require(identifier not in found, f"the id {identifier} comes twice. Keep one.")
            found[identifier] = np.empty((0, 3))
            require(lenient or identifier in known, f"no query has the id {identifier!r}. Give its annotations.")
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
        problems += [
            f"the query {key} has no prediction. Add one, or set --lenient." for key in known if key not in found
        ]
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
            WINDOWS: found.windows.tolist(),
            "saliency": found.saliency.tolist(),
            **times,
        }

    return json_lines(map(record, queries))


def read_unrefined(location: str, queries: Sequence[Query]) -> dict[str, Prediction]:
    """The rows of `raw_lines` for these queries."""
    found, problems = {}, []
    for row in read_table(location, ["qid"]):
        try:
            windows, saliency, step, duration = (np.array(row.cells[name], float) for name in _UNREFINED)
            require(float(row.cells["format"]) <= 1, f"A newer Earwitness wrote {location}. Upgrade this one.")
            if not (all(np.isfinite(x).all() for x in (windows, saliency, step, duration)) and step > 0):
                raise ValueError
            found[as_text(row.cells["qid"])] = Prediction(
                windows.reshape(-1, 3), saliency, float(step), float(duration)
            )
        except (KeyError, TypeError, ValueError):
            problems.append(f"{row.place}: a row needs finite {', '.join(_UNREFINED)}. Give a retrieval job's {RAW}.")
    absent = (query.id for query in queries if str(query.id) not in found)
    problems = problems or [
        f"the query {key} has no prediction. Give the annotations that it was made for." for key in absent
    ]
    report_or_skip(location, problems, found)
    return {str(query.id): found[str(query.id)] for query in queries}
