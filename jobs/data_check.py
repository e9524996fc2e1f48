#!/usr/bin/env python
"""Check data files and all their audio, with no model. List every problem, or print the totals as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from earwitness import errors
from earwitness.data.audio import Clip
from earwitness.errors import require
from earwitness.moments.check import Split, check_splits
from earwitness.moments.recordings import AudioIndex
from earwitness.problems import load_together
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings
from earwitness.rl.prompts import ChatSettings
from earwitness.rl.samples import load_samples
from earwitness.settings import INPUT
from jobs.cli import launch, parse

Totals = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    questions: list[str] = field(default_factory=list, metadata=INPUT)
    """Files of multiple-choice questions, such as a training set and a dev set."""
    data: list[str] = field(default_factory=list, metadata=INPUT)
    """Files of chat rows."""
    annotations: list[str] = field(default_factory=list, metadata=INPUT)
    """Files of queries on recordings."""
    audio: list[str] = field(default_factory=list, metadata=INPUT)
    """The folders or .tar shards that hold the recordings of the annotations."""
    audio_root: str | None = field(default=None, metadata=INPUT)
    """The folder that audio paths in questions and chat rows start from. By default it is each file's own folder."""
    answer_format: AnswerFormat = "auto"
    """How question files give their answers: a choice's text, its letter, or its index from 0 or from 1."""

    def __post_init__(self) -> None:
        kinds = [self.questions, self.data, self.annotations]
        require(sum(map(bool, kinds)) == 1, "Give one of --questions, --data and --annotations.")
        require(self.audio or not self.annotations, "Give --audio, the folder with the recordings of --annotations.")

    def unused(self) -> dict[str, str]:
        unused = {} if self.questions else {"answer_format": "without --questions"}
        if self.annotations:
            return unused | {"audio_root": "on --annotations, whose recordings are looked up in --audio"}
        return unused | {"audio": "without --annotations; questions and chat rows take --audio_root"}


def check_questions(settings: CheckSettings) -> Totals:
    load = partial(
        load_questions,
        family=None,
        prompt=PromptSettings(),
        audio_root=settings.audio_root,
        need_answers=None,
        answer_format=settings.answer_format,
    )
    files = load_together(partial(load, location) for location in settings.questions)
    return totals_of(files, (clip for questions in files for question in questions for clip in question.clips))


def check_chat_rows(settings: CheckSettings) -> Totals:
    load = partial(load_samples, family=None, settings=ChatSettings(), audio_root=settings.audio_root)
    files = load_together(partial(load, location) for location in settings.data)
    return totals_of(files, (clip for samples in files for sample in samples for clip in sample.clips))


def check_annotations(settings: CheckSettings) -> Totals:
    splits = check_splits(list(map(Split, settings.annotations)), AudioIndex(settings.audio))
    queries = [query for split in splits for query in split.queries]
    seconds = {audio.recording: audio.checked.seconds for split in splits for audio in split.audio.values()}
    return {
        "rows": len(queries),
        "clips": len(seconds),
        "seconds": round(sum(seconds.values()), 3),
        "windows": sum(len(query.windows) for query in queries),
    }


def totals_of(files: Sequence[Sequence[object]], clips: Iterable[Clip]) -> Totals:
    seconds = {clip.path: clip.seconds for clip in clips}
    return {"rows": sum(map(len, files)), "clips": len(seconds), "seconds": round(sum(seconds.values()), 3)}


def main(arguments: Sequence[str]) -> None:
    settings = parse(CheckSettings, arguments, __doc__)
    errors.SHOWN = sys.maxsize  # Other jobs cut a long list of problems short. Here the list is the result.
    check = check_questions if settings.questions else check_chat_rows if settings.data else check_annotations
    print(json.dumps(check(settings), indent=2))


if __name__ == "__main__":
    launch(main)
