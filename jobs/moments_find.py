#!/usr/bin/env python
"""Find where a described sound is heard: one query in some files, or a whole annotation file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from earwitness.errors import require
from earwitness.moments.annotations import Query, fingerprint, read_annotations
from earwitness.moments.predictions import PREDICTIONS, RAW, Prediction, prediction_lines, raw_lines
from earwitness.moments.recordings import AudioIndex
from earwitness.moments.refinement import Refinement, refine
from earwitness.moments.scoring import figures
from earwitness.runs import Run
from earwitness.settings import FREE, INPUT, OUTPUT
from jobs.cli import launch, parse

SUBMISSION = "submission.jsonl"


@dataclass(frozen=True, kw_only=True)
class FindSettings:
    model: str = field(metadata=INPUT)
    """The model/ folder of uvcom_train or sfabd_train."""
    audio: list[str] = field(default_factory=list, metadata=INPUT)
    """Files, or folders of files or of WebDataset shards."""
    features: list[str] = field(default_factory=list, metadata=INPUT)
    """A feature folder or released streams, instead of audio."""
    query: str | None = None
    """What to look for. The windows are printed."""
    annotations: str | None = field(default=None, metadata=INPUT)
    """A file of queries, instead of one. The windows go to --out."""
    out: str = field(default="runs/moments_find", metadata=OUTPUT)
    """A folder or an fsspec URI."""
    top: int = field(default=5, metadata=FREE)
    """How many windows to print."""
    refinement: Refinement | None = None
    """By default, the model's own."""

    def __post_init__(self) -> None:
        require(bool(self.audio) != bool(self.features), "Give either --audio or --features.")
        require((self.query is None) != (self.annotations is None), "Give either --query or --annotations.")


def main(arguments: Sequence[str]) -> None:
    settings = parse(FindSettings, arguments, __doc__)

    from earwitness.moments.lookup import Lookup
    from earwitness.report import write_report
    from earwitness.report.moments import moment_sections

    lookup = Lookup(settings.model, AudioIndex(settings.audio) if settings.audio else None, settings.features)
    refinement = settings.refinement or lookup.blueprint.refinement
    if settings.annotations is None:
        queries = lookup.ask_everywhere(str(settings.query))
        print(table(queries, refine(lookup.predict("The search", queries), refinement), settings.top))
        return
    queries = read_annotations(settings.annotations)
    hashes = {"model": lookup.fingerprint, "annotations": fingerprint(queries)}
    with Run.open(
        "moments_find", replace(settings, refinement=refinement), hashes, (PREDICTIONS, SUBMISSION, RAW)
    ) as run:
        if not (summary := run.summary):
            raw = lookup.predict(settings.annotations, queries)
            found = refine(raw, refinement)
            run.write(RAW, raw_lines(queries, raw))
            run.write(PREDICTIONS, prediction_lines(queries, found))
            run.write(SUBMISSION, prediction_lines(queries, found, scores=False))
            write_report(run, f"Moments of {settings.annotations}", **moment_sections(queries, found, lookup.audio))
            summary = run.finish({"figures": figures(queries, found) if any(q.windows for q in queries) else {}})
    for name, value in list(summary["figures"].items())[:3]:
        print(f"{name:<8}{value:6.2f}")
    print(f"The windows of {len(queries)} queries are in {run.path(PREDICTIONS)}; for DCASE, in {SUBMISSION}")


def table(queries: Sequence[Query], found: dict[str, Prediction], top: int) -> str:
    windows = [(window, query.recording) for query in queries for window in found[str(query.id)].windows]
    lines = [f"{'start':>9} {'end':>9} {'score':>6}  recording"]
    for (start, end, score), name in sorted(windows, key=lambda pair: -pair[0][2])[:top]:
        lines.append(f"{start:9.1f} {end:9.1f} {score:6.3f}  {name}")
    return "\n".join(lines)


if __name__ == "__main__":
    launch(main)
