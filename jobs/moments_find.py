#!/usr/bin/env python
"""Find where described sounds occur: some queries in some files, or a whole annotation file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from earwitness.errors import require
from earwitness.moments.annotations import Query
from earwitness.moments.predictions import PREDICTIONS, RAW, Prediction, prediction_lines, raw_lines, read_unrefined
from earwitness.moments.refinement import Refinement, refine
from earwitness.moments.scoring import retrieval_metrics
from earwitness.runs.folder import Record, Run
from earwitness.settings import FREE, INPUT, OUTPUT
from jobs.cli import launch, parse

if TYPE_CHECKING:
    from earwitness.moments.lookup import Lookup

SUBMISSION = "submission.jsonl"
OUTPUTS = (PREDICTIONS, SUBMISSION, RAW)


@dataclass(frozen=True, kw_only=True)
class FindSettings:
    model: str = field(metadata=INPUT)
    """The model/ folder of uvcom_train or sfabd_train."""
    audio: list[str] = field(default_factory=list, metadata=INPUT)
    """The recordings to search: files, or folders of files or of WebDataset shards."""
    features: list[str] = field(default_factory=list, metadata=INPUT)
    """A feature folder or released streams, instead of audio."""
    query: list[str] | str | None = None
    """What to look for in every recording. Repeat the flag for more queries. The best windows are printed."""
    annotations: str | None = field(default=None, metadata=INPUT)
    """A file of queries, each with its recording, instead of --query."""
    out: str | None = field(default=None, metadata=OUTPUT)
    """A folder or an fsspec URI for the windows. With --annotations, the default is runs/moments_find."""
    top: int = field(default=5, metadata=FREE)
    """How many windows to print for each --query. A recording gives ten at most."""
    refinement: Refinement | None = None
    """How the top window's edges move after prediction. By default, as the model's own settings say."""

    def __post_init__(self) -> None:
        require(bool(self.audio) != bool(self.features), "Give either --audio or --features.")
        require(bool(self.texts) != bool(self.annotations), "Give either --query or --annotations.")
        require(self.top >= 1, "--top must be 1 or more.")
        if self.annotations and not self.out:
            object.__setattr__(self, "out", "runs/moments_find")

    @property
    def texts(self) -> list[str]:
        return [self.query] if isinstance(self.query, str) else self.query or []

    def unused(self) -> dict[str, str]:
        unused = {"top": "with --annotations, whose windows all go to --out"} if self.annotations else {}
        return unused | (self.refinement.unused() if self.refinement else {})


def main(arguments: Sequence[str]) -> None:
    settings = parse(FindSettings, arguments, __doc__)

    from earwitness.moments.lookup import Lookup

    lookup = Lookup(settings.model, settings.audio, settings.features, settings.annotations, settings.texts)
    queries, refinement = lookup.queries, settings.refinement or lookup.config.refinement
    if not settings.out:
        print(tables(lookup, refine(lookup.predict(), refinement), settings.top))
        return
    settings = replace(settings, refinement=refinement)
    with Run.open("moments_find", settings, lookup.hashes, OUTPUTS, lookup.format_1) as run:
        summary = run.summary or search(run, lookup, refinement, f"Moments of {settings.annotations or 'the search'}")
    if settings.texts:
        print(tables(lookup, refine(read_unrefined(run.path(RAW), queries), refinement), settings.top))
    for name, value in list(summary["figures"].items())[:3]:
        print(f"{name:<8}{value:6.2f}")
    print(f"The windows of {len(queries)} queries are in {run.path(PREDICTIONS)}; for DCASE, in {SUBMISSION}")


def search(run: Run, lookup: "Lookup", refinement: Refinement, title: str) -> Record:
    from earwitness.report import write_report
    from earwitness.report.moments import moment_sections

    queries, raw = lookup.queries, lookup.predict()
    found = refine(raw, refinement)
    run.write(RAW, raw_lines(queries, raw))
    run.write(PREDICTIONS, prediction_lines(queries, found))
    run.write(SUBMISSION, prediction_lines(queries, found, scores=False))
    write_report(run, title, **moment_sections(queries, found, lookup.audio))
    return run.finish({"figures": retrieval_metrics(queries, found) if any(q.windows for q in queries) else {}})


def tables(lookup: "Lookup", found: Mapping[str, Prediction], top: int) -> str:
    """One for each text, which heads it if there are several."""
    by_text: dict[str, list[Query]] = {}
    for query in lookup.queries:
        by_text.setdefault(query.text, []).append(query)
    places = {name: audio.recording.member or audio.recording.path for name, audio in lookup.audio.items()}
    parts = []
    for text, queries in by_text.items():
        windows = [(window, query.recording) for query in queries for window in found[str(query.id)].windows]
        lines = [text] * (len(by_text) > 1) + [f"{'start':>9} {'end':>9} {'score':>6}  recording"]
        for (start, end, score), name in sorted(windows, key=lambda pair: -pair[0][2])[:top]:
            lines.append(f"{start:9.1f} {end:9.1f} {score:6.3f}  {places.get(name, name)}")
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


if __name__ == "__main__":
    launch(main)
