"""Searching a recording of any length, in overlapping spans, with only a few of them in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.moments.annotations import Query
from earwitness.moments.batches import Batch, EncodedQuery, Segment
from earwitness.moments.features import Features
from earwitness.moments.predictions import Prediction
from earwitness.moments.retriever import WINDOWS, Retriever
from earwitness.moments.scoring import iou

QUERIES_AT_ONCE, SEGMENTS_AT_ONCE = 32, 8
NO_WINDOWS = np.zeros((0, 2))


@dataclass(frozen=True)
class Span:
    start: int
    rows: np.ndarray
    first: bool
    last: bool


@dataclass(frozen=True)
class Search:
    """One recording and all that is asked of it."""

    pieces: Iterable[np.ndarray]
    row_seconds: float
    duration: Callable[[], float]
    """It is known once `pieces` has been read."""
    queries: Sequence[EncodedQuery]


def span_starts(rows: int, size: int | None) -> list[int]:
    """Spans overlap by half, so a window of up to half a span is whole in one. The last ends with the recording."""
    return [0] if size is None or rows <= size else [*range(0, rows - size, max(1, size // 2)), rows - size]


def spans(pieces: Iterable[np.ndarray], size: int | None) -> Iterator[Span]:
    """Those of `span_starts`, as the rows arrive."""
    held, offset, start = None, 0, 0
    for piece in pieces:
        held = piece if held is None else np.concatenate([held, piece])
        while size and offset + len(held) > start + size:
            held, offset = held[start - offset :], start
            yield Span(start, held[:size], start == 0, last=False)
            start += max(1, size // 2)
    assert held is not None
    tail = held[-size:] if size else held
    yield Span(offset + len(held) - len(tail), tail, start == 0, last=True)


class Tally:
    """What the spans so far say of one query."""

    def __init__(self) -> None:
        self.windows, self.saliency, self.covered = np.zeros((0, 3)), [np.zeros(0, np.float32)], 0

    def add(self, span: Span, windows: np.ndarray, saliency: np.ndarray) -> None:
        size = len(saliency)
        until = size if span.last else size - size // 4  # The next span sees the rest with more around it.
        self.saliency.append(saliency[self.covered - span.start : until])
        self.covered = span.start + until
        # A short window at a cut is likely a part of one that the neighbouring span holds whole.
        at_cut = (windows[:, 0] < 1) & (not span.first) | (windows[:, 1] > size - 1) & (not span.last)
        windows = windows[~at_cut | (windows[:, 1] - windows[:, 0] >= size // 2 - 1)] + [span.start, span.start, 0]
        # Both spans find what lies in their overlap, and the surer one keeps it.
        twins = iou(self.windows[:, None], windows[None]) >= 0.5
        beaten = twins & (self.windows[:, 2:] < windows[:, 2])
        merged = np.concatenate([self.windows[~beaten.any(axis=1)], windows[~(twins & ~beaten).any(axis=0)]])
        self.windows = merged[np.argsort(-merged[:, 2], kind="stable")[: 10 * WINDOWS]]

    def prediction(self, row_seconds: float, duration: float) -> Prediction:
        windows = np.column_stack(
            [(self.windows[:, :2] * row_seconds).clip(max=duration).round(3), self.windows[:, 2].round(6)]
        )
        saliency = np.concatenate(self.saliency).astype(float).round(4)
        return Prediction(windows[windows[:, 1] > windows[:, 0]][:WINDOWS], saliency, row_seconds, duration)


def search(retriever: Retriever, searches: Iterable[Search]) -> list[list[Prediction]]:
    """Unrefined predictions for each query of each recording. Spans of several recordings share a batch."""
    waiting: list[tuple[Span, float, Sequence[EncodedQuery], Sequence[Tally]]] = []

    def flush() -> None:
        batch = Batch.of([Segment(span.rows, queries) for span, _, queries, _ in waiting])
        found = iter(retriever.predict(batch, [row_seconds for _, row_seconds, _, _ in waiting]))
        for span, _, _, tallies in waiting:
            for tally in tallies:
                tally.add(span, *next(found))
        waiting.clear()

    # UVCOM's memory grows with the queries of a batch. SFABD makes one map for all of a span's.
    at_once = QUERIES_AT_ONCE if retriever.config.kind == "uvcom" else 16 * QUERIES_AT_ONCE
    finished = []
    for one in searches:
        tallies = [Tally() for _ in one.queries]
        for span in spans(one.pieces, retriever.config.span_rows):
            for first in range(0, len(tallies), at_once):
                waiting.append(
                    (span, one.row_seconds, one.queries[first : first + at_once], tallies[first : first + at_once])
                )
                if len(waiting) >= SEGMENTS_AT_ONCE or sum(len(entry[2]) for entry in waiting) >= at_once:
                    flush()
        finished.append((tallies, one.row_seconds, one.duration()))
    if waiting:
        flush()
    return [
        [tally.prediction(row_seconds, duration) for tally in tallies] for tallies, row_seconds, duration in finished
    ]


def search_features(
    retriever: Retriever, features: Features, groups: Iterable[Sequence[Query]]
) -> dict[str, Prediction]:
    """Unrefined predictions by id, for the queries of each recording."""
    ids: list[str] = []

    def searches() -> Iterator[Search]:
        for queries in groups:
            track, reads = features.track(queries[0]), retriever.config.text_width
            ids.extend(str(query.id) for query in queries)
            encoded = [EncodedQuery(q.text, features.text(q, q.text) if reads else None, NO_WINDOWS) for q in queries]
            yield Search([track.rows], track.row_seconds, track.duration.__float__, encoded)

    found = [prediction for own in search(retriever, searches()) for prediction in own]
    return dict(zip(ids, found, strict=True))
