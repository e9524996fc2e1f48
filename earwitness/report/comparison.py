"""A comparison as tables, as files, and as curves that are laid over each other."""

from collections.abc import Sequence
from dataclasses import fields
from os.path import commonprefix

from earwitness.comparison.entries import Entry
from earwitness.comparison.results import Result
from earwitness.data.tables import csv_bytes
from earwitness.report.tables import Table, as_markdown, one_line
from earwitness.runs.folder import Record

FILES = ("results.csv", "settings.csv", "comparison.md", "comparison.tex")
VALUE_WIDTH = 40


def comparison_tables(
    names: Sequence[str], settings: Sequence[Sequence[str]], results: Sequence[Result], digits: int
) -> list[Table]:
    overall = [[row.metric, row.run, *_numbers(row, digits)] for row in results if not row.type]
    by_type = [[row.type, row.metric, row.run, *_numbers(row, digits)] for row in results if row.type]
    header = ["Metric", "Run", "Rows", "Mean", f"Against {names[0]}", "95% interval"]
    shortened = [[name, *_shortened(values)] for name, *values in settings]
    tables = [
        Table("Settings that differ", ["Setting", *names], shortened, len(names) + 1),
        Table("Results", header, overall, 2),
        Table("Results by type", ["Type", *header], by_type, 3),
    ]
    return [table for table in tables if table.rows]


def comparison_files(
    names: Sequence[str],
    settings: Sequence[Sequence[str]],
    results: Sequence[Result],
    tables: Sequence[Table],
    notes: Sequence[str],
) -> dict[str, bytes]:
    """The CSV files have whole values. The others have the tables as they are printed."""
    markdown = [*(table.markdown() for table in tables), *(as_markdown(one_line(note)) for note in notes)]
    latex = [*(table.latex() for table in tables), *(f"% {one_line(note)}" for note in notes)]
    contents = [
        csv_bytes([[field.name for field in fields(Result)]]) + b"".join(map(_csv_line, results)),
        csv_bytes([["setting", *names], *settings]),
        *(("\n\n".join(parts) + "\n").encode(errors="replace") for parts in (markdown, latex)),
    ]
    return dict(zip(FILES, contents, strict=True))


def curve_sections(entries: Sequence[Entry]) -> Record:
    logs = {entry.name: metrics for entry in entries if (metrics := entry.metrics())}
    if not logs:
        return {}
    from earwitness.report.media import colour_at, overlaid_curves
    from earwitness.report.moments import retrieval_curve_names
    from earwitness.report.training import curve_names

    choose, unit = (retrieval_curve_names, "epoch") if entries[0].kind == "windows" else (curve_names, "step")
    curves = overlaid_curves(list(logs.values()), choose([row for log in logs.values() for row in log]), unit)
    return {"curves": curves, "legend": {name: colour_at(place) for place, name in enumerate(logs)}}


def _numbers(row: Result, digits: int) -> list[str]:
    own = [str(row.rows), f"{row.mean:.{digits}f}"]
    if row.difference is None:
        return [*own, "", ""]
    return [*own, f"{row.difference:+.{digits}f}", f"{row.low:+.{digits}f} to {row.high:+.{digits}f}"]


def _csv_line(row: Result) -> bytes:
    """Only its texts are guarded against being formulas: a negative number must stay a number."""
    numbers = ["" if x is None else f"{x:.6f}" for x in (row.mean, row.difference, row.low, row.high)]
    texts = csv_bytes([[row.metric, row.type or "all", row.run, str(row.rows)]])
    return texts.removesuffix(b"\r\n") + b"," + csv_bytes([numbers], exact=True)


def _shortened(values: Sequence[str]) -> list[str]:
    """Long values, such as prompts and paths, are shown from just before where they first differ."""
    if max(map(len, values)) <= VALUE_WIDTH:
        return list(values)
    shared = len(commonprefix([value for value in values if len(value) > VALUE_WIDTH]))  # noqa: RUF071
    shown = []
    for value in values:
        start = max(0, min(shared - 10, len(value) - VALUE_WIDTH))
        end = start + VALUE_WIDTH
        shown.append("..." * (start > 0) + value[start:end] + "..." * (end < len(value)))
    return shown
