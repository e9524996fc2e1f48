"""The mining stage: contrast every question, group them, and draw the reservoir."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from earwitness.data import storage
from earwitness.data.audio import Clip
from earwitness.data.tables import json_lines
from earwitness.data.uploads import is_uploaded
from earwitness.models.engine import AdapterVersion, Engines
from earwitness.qa.answering import Answering
from earwitness.qa.contrast import SHARES, Mining, assign_groups, contrast
from earwitness.qa.questions import Question, audio_cell, write_questions
from earwitness.qa.reservoir import apportion, draw_reservoir
from earwitness.qa.stages import stream
from earwitness.runs.folder import Record, Run

DIAGNOSTICS, RESERVOIR = "diagnostics.jsonl", "reservoir.jsonl"
COPIES = "reservoir_audio"
PAPER_SIZE = 12_800


def is_reservoir(questions: Sequence[Question]) -> bool:
    return all(question.group in SHARES for question in questions)


def mine(
    run: Run,
    engines: Engines,
    questions: Sequence[Question],
    answering: Answering,
    version: AdapterVersion | None,
    settings: Mining,
    usual_size: int = PAPER_SIZE,
) -> tuple[list[Question], Record]:
    """The reservoir, and for each group how many questions were found, wanted and drawn."""
    rows = run.stage(
        DIAGNOSTICS,
        lambda done: stream(engines, contrast, questions, replace(answering, views=1), version, "Mining", done),
        complete=lambda measured: assign_groups(measured, settings),
    )
    groups, size = [row["group"] for row in rows], settings.size or min(usual_size, len(questions))
    reservoir = draw_reservoir(questions, groups, size, settings.letter_weights, answering.seed)
    write_questions(run.path(RESERVOIR), (_with_lasting_audio(run, question) for question in reservoir))
    found, drawn = Counter(groups), Counter(question.group for question in reservoir)
    wanted = zip(SHARES, apportion(size, list(SHARES.values())), strict=True)
    return reservoir, {name: {"found": found[name], "wanted": count, "drawn": drawn[name]} for name, count in wanted}


def follow_audio(run: Run, questions: Sequence[Question]) -> None:
    """Point a finished run's reservoir at its questions' clips, if those have moved. An edited file is left alone."""
    try:
        rows = run.read_records(RESERVOIR)
    except ValueError:
        return
    if not rows or run.read(RESERVOIR) != json_lines(rows):
        return
    by_id = {question.id: question for question in questions}
    for row in rows:
        question = by_id.get(row["id"]) or by_id.get(row["id"].rstrip("+"))
        paths = row["audio_path"] if isinstance(row["audio_path"], list) else [row["audio_path"]]
        if question and not all(storage.exists(storage.join(run.location, path)) for path in paths):
            row["audio_path"] = audio_cell(_with_lasting_audio(run, question))
    if run.read(RESERVOIR) != json_lines(rows):
        run.write(RESERVOIR, json_lines(rows))


def describe_mining(table: Record) -> str:
    lines = [f"{'Mined group':<20}{'found':>8}{'wanted':>8}{'drawn':>8}"]
    lines += [f"{name:<20}{row['found']:>8}{row['wanted']:>8}{row['drawn']:>8}" for name, row in table.items()]
    if short := [name for name, row in table.items() if row["drawn"] < row["wanted"]]:
        lines.append(f"Too few questions are {' or '.join(short)}, so the other groups fill those rows.")
    return "\n".join(lines)


def _with_lasting_audio(run: Run, question: Question) -> Question:
    return question.with_clips(_lasting(run, clip) for clip in question.clips)


def _lasting(run: Run, clip: Clip) -> Clip:
    """A clip that was uploaded with the job ends with it, so the reservoir gets a copy."""
    if not is_uploaded(clip.path):
        return clip
    name = f"{COPIES}/{clip.digest}{posixpath.splitext(clip.path)[1]}"
    if not run.has(name):
        run.write(name, storage.read_bytes(clip.path))
    return replace(clip, path=run.path(name))
