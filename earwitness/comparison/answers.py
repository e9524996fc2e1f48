"""Whether each entry answered each question rightly."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from earwitness.comparison.dev_sets import DevSet, common_rows
from earwitness.comparison.entries import Entry, open_entry
from earwitness.comparison.results import Measured
from earwitness.data import digests, storage
from earwitness.errors import UserError, report_or_skip, require
from earwitness.qa import contents, format_1
from earwitness.qa.ensembles import read_scores
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings
from earwitness.qa.questions import Question, read_questions
from earwitness.qa.scores import SCORES
from earwitness.qa.submission import is_right, read_answers, read_replies
from earwitness.rl.verdict import cluster


def measure_answers(
    entries: Sequence[Entry], location: str | None, audio_root: str | None, answer_format: AnswerFormat
) -> Measured:
    sets = [own for entry in entries if entry.file for own in _dev_sets(entry.name, entry)]
    given = _load(location, audio_root, answer_format, need_answers=True) if location else []
    fix = "Give the questions, with their answers, as --questions."
    questions, notes = common_rows(sets, given, _alike, fix, lambda rows: bool(rows) and all(q.gold for q in rows))
    right = np.full((len(entries), len(questions)), np.nan)
    for place, entry in enumerate(entries):
        if entry.file:
            answers = _answers(entry, entry.file, questions)
            right[place] = [100 * is_right(question, answers.get(question.id)) for question in questions]
            if missing := len(questions) - len(answers):
                require(not entry.folder, f"{entry.name} did not answer {missing} of these questions. {fix}")
                notes.append(f"{entry.name} lacks {missing} of the {len(questions)} questions, which count as wrong.")
    return Measured({"accuracy": right}, [q.kind for q in questions], list(map(cluster, questions)), notes)


def _answers(entry: Entry, file: str, questions: Sequence[Question]) -> Mapping[str, str | None]:
    if not entry.columns & {"logprobs", "views"}:
        return (read_replies if "reply" in entry.columns else read_answers)(file, questions)
    scores, choices = read_scores(file), {question.id: sorted(question.choices) for question in questions}
    problems = [
        f"no question has the id {key} and its choices. Compare answers to one question file."
        for key, row in scores.items()
        if sorted(row.choices) != choices.get(key)
    ]
    return report_or_skip(file, problems, {key: row.answer for key, row in scores.items()})


def _dev_sets(name: str, entry: Entry) -> Iterator[DevSet]:
    """An ensemble's are those of its members, where these are still what it combined."""
    if not (config := entry.config):
        return
    inputs, old = config["provenance"]["inputs"], config["provenance"]["format"] == 1
    if entry.job == "adqa_ensemble":
        for member, digest in zip(config["scores"], inputs["scores"], strict=True):
            file = storage.absolute(storage.file_in(member, SCORES))
            if storage.exists(file) and (format_1.of_file if old else digests.of_file)(file) == digest:
                yield from _dev_sets(name, open_entry(name, file))
    elif config.get(setting := "questions" if "questions" in config else "dev") and setting in inputs:
        load = partial(_load, audio_root=config.get("audio_root"), answer_format=config.get("answer_format", "auto"))
        hash_of = partial(format_1.of_questions, crop_seconds=config.get("prompt", {}).get("crop_seconds"))
        yield DevSet(name, config[setting], inputs[setting], load, hash_of if old else contents.of_questions)


def _load(
    location: str, audio_root: str | None, answer_format: AnswerFormat, need_answers: bool = False
) -> list[Question]:
    """With the digests of their clips if these are at hand. Scoring needs no audio."""
    with suppress(UserError):
        return load_questions(location, None, PromptSettings(), audio_root, need_answers, False, answer_format)
    return read_questions(location, audio_root, need_answers, answer_format)


def _alike(used: Question, other: Question) -> bool:
    """A run may have answered a copy with no answers, and the audio may not be at hand."""
    sounds = [[clip.digest for clip in question.clips] for question in (used, other)]
    return (
        (used.text, sorted(used.choices)) == (other.text, sorted(other.choices))
        and (not used.gold or used.answer == other.answer)
        and (sounds[0] == sounds[1] or not all(map(all, sounds)))
    )
