"""How well each entry found each query's windows."""

from collections.abc import Iterator, Sequence

import numpy as np

from earwitness.comparison.dev_sets import DevSet, common_rows
from earwitness.comparison.entries import Entry
from earwitness.comparison.results import Measured
from earwitness.moments.annotations import Query, fingerprint, read_annotations
from earwitness.moments.format_1 import queries_hash
from earwitness.moments.predictions import read_predictions
from earwitness.moments.scoring import score

METRICS = ("R1@0.5", "R1@0.7", "mAP")


def measure_windows(entries: Sequence[Entry], location: str | None) -> Measured:
    sets = [own for entry in entries if entry.file for own in _dev_sets(entry)]
    given = read_annotations(location, need_windows=True) if location else []
    fix = "Give the queries, with their windows, as --annotations."
    queries, notes = common_rows(sets, given, _alike, fix, lambda rows: bool(rows) and all(q.windows for q in rows))
    values = np.full((len(METRICS), len(entries), len(queries)), np.nan)
    for place, entry in enumerate(entries):
        if entry.file:
            found = read_predictions(entry.file, queries)
            briefs = [score([query], found)["brief"] for query in queries]
            values[:, place] = [[brief[f"MR-full-{name}"] for brief in briefs] for name in METRICS]
    if len({entry.config["provenance"]["inputs"].get("dev audio") for entry in entries if entry.config} - {None}) > 1:
        notes.append("These runs had the same dev queries, but their recordings differ in content or in order.")
    if any(entry.job.endswith("_train") for entry in entries):
        notes.append("A training run's results are of its best epoch, which was chosen on these queries.")
    return Measured(dict(zip(METRICS, values, strict=True)), (), [query.recording for query in queries], notes)


def _dev_sets(entry: Entry) -> Iterator[DevSet]:
    config = entry.config
    if config.get(setting := "annotations" if "annotations" in config else "dev"):
        origin = config["provenance"]
        digest_of = queries_hash if origin["format"] == 1 else fingerprint
        yield DevSet(entry.name, config[setting], origin["inputs"][setting], read_annotations, digest_of)


def _alike(used: Query, other: Query) -> bool:
    same_windows = not used.windows or sorted(used.windows) == sorted(other.windows)
    return same_windows and (used.text, used.recording) == (other.text, other.recording)
