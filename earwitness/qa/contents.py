"""Digests of questions, which stay the same wherever their files are kept."""

from collections.abc import Iterable

from earwitness.data import columns, digests
from earwitness.qa.questions import AUDIO_COLUMNS, Question


def of_questions(questions: Iterable[Question]) -> str:
    """Of their sound, and of every column that is read."""
    rows = (
        [q.id, q.clip.digest, q.text, q.choices, sorted(q.gold), q.source, q.kind, q.reasoning, q.group]
        + ([] if q.is_simple else [[clip.digest for clip in q.later_clips], q.inline_clips, q.system])
        for q in questions
    )
    return digests.of_values(list(map(digests.of_values, rows)))


def columns_digest(questions: Iterable[Question]) -> str:
    """Of all that a custom reward can read in their columns, but for where the audio is kept."""
    return digests.of_values([columns.digest(columns.leave_out(q.columns, AUDIO_COLUMNS)) for q in questions])
