#!/usr/bin/env python
"""Set runs or answer files side by side, each against the first: compare runs/a runs/b."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from earwitness.comparison.answers import measure_answers
from earwitness.comparison.entries import Entry, differing_settings, open_entries
from earwitness.comparison.results import Measured, results_of
from earwitness.comparison.rewards import measure_rewards
from earwitness.comparison.windows import measure_windows
from earwitness.data import digests
from earwitness.errors import require
from earwitness.qa.gold import AnswerFormat
from earwitness.report import write_report
from earwitness.report.comparison import FILES, comparison_files, comparison_tables, curve_sections
from earwitness.report.tables import one_line
from earwitness.runs.folder import Run
from earwitness.settings import FREE, INPUT, OUTPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class CompareSettings:
    runs: list[str] = field(default_factory=list, metadata=INPUT)
    """Run folders, or files of answers, scores, replies or predicted windows. They may be given with no flag."""
    questions: str | None = field(default=None, metadata=INPUT)
    """The questions, with their answers. By default they are found from the runs' configs."""
    annotations: str | None = field(default=None, metadata=INPUT)
    """For retrieval, the queries with their true windows. By default they are found from the runs' configs."""
    audio_root: str | None = field(default=None, metadata=INPUT)
    """The folder that the audio paths in --questions start from, if it is not that file's own."""
    answer_format: AnswerFormat = field(default="auto", metadata=FREE)
    """How --questions gives its answers: as a choice's text, its letter, or its index from 0 or from 1."""
    out: str | None = field(default=None, metadata=OUTPUT)
    """A folder or an fsspec URI. By default each comparison gets its own under runs/compare."""

    def __post_init__(self) -> None:
        require(len(self.runs) >= 2, "Give two runs or files, or more: earwitness compare runs/a runs/b")

    def unused(self) -> dict[str, str]:
        return {} if self.questions else dict.fromkeys(("audio_root", "answer_format"), "without --questions")


def main(arguments: Sequence[str]) -> None:
    settings = parse(CompareSettings, as_flags(arguments), __doc__)
    entries = open_entries(settings.runs)
    names, measured, differing = [e.name for e in entries], measure(entries, settings), differing_settings(entries)
    results = results_of(names, measured)
    tables = comparison_tables(names, differing, results, digits=1 if measured.percent else 3)
    notes = [f"{e.name} has no dev results: it is unfinished, or measured none." for e in entries if not e.file]
    notes += measured.notes
    print(*tables, *map(one_line, notes), sep="\n\n")

    files = comparison_files(names, differing, results, tables, notes)
    digest = digests.of_values([list(map(digests.of_bytes, files.values())), [e.metrics() for e in entries]])
    settings = replace(settings, out=settings.out or f"runs/compare/{digest[:8]}")
    with Run.open("compare", settings, {"comparison": digest}, FILES) as run:
        if not run.summary:
            for name, content in files.items():
                run.write(name, content)
            write_report(run, f"Comparing {', '.join(names)}", tables=tables, notes=notes, **curve_sections(entries))
            run.finish({"results": list(map(vars, results)), "notes": notes})
    print(f"\nThe tables and the report are in {run.location}")


def as_flags(arguments: Sequence[str]) -> list[str]:
    """A word that is no flag's value is one of the runs."""
    flags, runs = list[str](), list[str]()
    for before, word in zip(["", *arguments], arguments, strict=False):
        (flags if word.startswith("-") or (before.startswith("--") and "=" not in before) else runs).append(word)
    return flags + ["--runs", json.dumps(runs, ensure_ascii=False)] * bool(runs)


def measure(entries: Sequence[Entry], settings: CompareSettings) -> Measured:
    first, kind = entries[0], entries[0].kind
    for other in entries:
        require(other.kind == kind, f"{first.name} has {kind}, and {other.name} has {other.kind}. Give runs of a kind.")
    require(kind == "answers" or not settings.questions, f"These have {kind}, not answers. Leave out --questions.")
    require(kind == "windows" or not settings.annotations, f"These have {kind}, not windows. Leave out --annotations.")
    if not any(entry.file for entry in entries):
        return Measured()
    if kind == "answers":
        return measure_answers(entries, settings.questions, settings.audio_root, settings.answer_format)
    return measure_windows(entries, settings.annotations) if kind == "windows" else measure_rewards(entries)


if __name__ == "__main__":
    launch(main)
