"""Annotations joined with their features: checked before any model loads, and cut into training segments."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from cachetools import LRUCache
from tqdm import tqdm

from earwitness.data import digests
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query, by_recording, require_within
from earwitness.moments.batches import Batch, EncodedQuery, Segment
from earwitness.moments.features import Features, Track
from earwitness.moments.search import span_starts

log = logging.getLogger(__name__)
CACHED_BYTES = 2 << 30


@dataclass(frozen=True)
class Survey:
    """What one pass over the features found."""

    queries: list[Query]
    shapes: dict[str, tuple[int, float]]
    """Each recording's rows, and the seconds in one."""
    mean: np.ndarray
    std: np.ndarray
    text_width: int
    digests: dict[str, str]
    """A digest of each recording's features."""
    digest: str
    """A digest of all the features that were read, those of texts too."""


def survey(
    location: str,
    queries: Sequence[Query],
    features: Features,
    reads_text: bool,
    skip_bad: bool = False,
    draw_captions: bool = False,
) -> Survey:
    kept, shapes, problems, coverage, tracks = [], {}, [], [], {}
    texts: dict[str, tuple[int, str]] = {}
    sums: np.ndarray | None = None
    count = 0
    for own in tqdm(by_recording(queries), "Checking features", unit="recording", delay=2):
        try:
            track = features.track(own[0])
            rows = track.rows.astype(np.float64)
            require(sums is None or sums.shape[1] == rows.shape[1], "its features have another width. Make them again.")
        except UserError as error:
            problems += [f"{query.place}: {error}" for query in own]
            continue
        sound = []
        for query in own:
            try:
                _check_query(query, track, features if reads_text else None, draw_captions, texts)
                sound.append(query)
            except UserError as error:
                problems.append(f"{query.place}: {error}")
        if not sound:
            continue
        kept += sound
        shapes[own[0].recording], tracks[own[0].recording] = (len(rows), track.row_seconds), _digest(track.rows)
        coverage.append(track.duration / (own[0].duration or track.duration))
        sums, count = (
            np.stack([rows.sum(axis=0), np.square(rows).sum(axis=0)]) + (0 if sums is None else sums),
            count + len(rows),
        )
    report_or_skip(location, problems, kept, skip_bad)
    require(
        sums is not None and median(coverage) > 0.75,
        f"The features cover only part of the durations in {location}. Check those, and --file_row_seconds.",
    )
    assert sums is not None
    mean = sums[0] / count
    order = {id(query): place for place, query in enumerate(queries)}
    return Survey(
        sorted(kept, key=lambda q: order[id(q)]),
        shapes,
        mean,
        np.sqrt((sums[1] / count - mean**2).clip(min=0)) + 1e-5,
        next((width for width, _ in texts.values()), 0),
        tracks,
        digests.of_values([tracks, texts]),
    )


def _check_query(
    query: Query, track: Track, features: Features | None, draw_captions: bool, texts: dict[str, tuple[int, str]]
) -> None:
    """Add the width and the digest of its text features to `texts`, if the model reads them from `features`."""
    if query.duration is None:  # The reader has compared the windows with a duration.
        require_within(query, track.duration + track.row_seconds)
    if features:
        for text in dict.fromkeys([query.text, *(query.captions if draw_captions else ())]):
            states = features.text(query, text)
            width = next((width for width, _ in texts.values()), states.shape[1])
            require(states.shape[1] == width, "its text features have another width. Make them again.")
            texts[f"{query.id} {text}"] = width, _digest(states)


def _digest(rows: np.ndarray) -> str:
    return digests.of_bytes(f"{rows.dtype}{rows.shape}".encode() + rows.tobytes())


@dataclass(frozen=True)
class Item:
    """The unit of a batch: a span of a recording, and queries with their windows in its rows."""

    start: int
    rows: int
    queries: Sequence[tuple[Query, np.ndarray]]


def training_items(found: Survey, span_rows: int | None, queries_an_item: int) -> list[Item]:
    """Windows are clipped to their span. A query is asked of each span that holds some of one."""
    items, used = [], set()
    for own in by_recording(found.queries):
        rows, row_seconds = found.shapes[own[0].recording]
        size = min(rows, span_rows or rows)
        for start in span_starts(rows, span_rows):
            clipped = [
                (query, (np.reshape(query.windows, (-1, 2)) / row_seconds - start).clip(0, size)) for query in own
            ]
            inside = [
                (query, kept)
                for query, windows in clipped
                if len(kept := windows[windows[:, 1] - windows[:, 0] > 1e-3])
            ]
            items += [
                Item(start, size, inside[n : n + queries_an_item]) for n in range(0, len(inside), queries_an_item)
            ]
            used |= {query.id for query, _ in inside}
    if unused := [str(query.id) for query in found.queries if query.id not in used]:
        log.warning(
            "%d queries have no window inside their recording, and teach nothing: %s",
            len(unused),
            ", ".join(unused[:30]),
        )
    require(items, "No training window lies inside its recording. Give times in seconds.")
    return items


class Loader:
    """Turns items into batches, reading each feature file once for as long as memory allows."""

    def __init__(self, features: Features, queries: Sequence[Query], reads_text: bool, draw_captions: bool) -> None:
        self.features, self.reads_text, self.draw_captions = features, reads_text, draw_captions
        self._kept: LRUCache[object, np.ndarray] = LRUCache(CACHED_BYTES, lambda array: min(array.nbytes, CACHED_BYTES))
        self._true: dict[str, frozenset[str]] = defaultdict(frozenset)
        self._first = {own[0].recording: own[0] for own in by_recording(queries)}
        for query in queries:
            self._true[query.recording] |= {query.text, *query.captions}

    def batch(self, items: Sequence[Item], rng: np.random.Generator) -> Batch:
        segments = []
        for item in items:
            first = self._first[item.queries[0][0].recording]
            if first.recording not in self._kept:
                self._kept[first.recording] = self.features.track(first).rows
            rows = self._kept[first.recording][item.start : item.start + item.rows]
            segments.append(
                Segment(rows, [self._encoded(*pair, rng) for pair in item.queries], self._true[first.recording])
            )
        return Batch.of(segments)

    def _encoded(self, query: Query, windows: np.ndarray, rng: np.random.Generator) -> EncodedQuery:
        text = (
            query.captions[rng.integers(len(query.captions))] if self.draw_captions and query.captions else query.text
        )
        if self.reads_text and (text,) not in self._kept:
            self._kept[(text,)] = self.features.text(query, text)
        return EncodedQuery(text, self._kept[(text,)] if self.reads_text else None, windows)
