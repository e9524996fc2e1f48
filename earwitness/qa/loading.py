"""Questions made ready for a model: every row, file and length is checked before any weights load."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from earwitness.data.audio import probe_clips
from earwitness.errors import UserError, report_or_skip
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.prompts import PromptSettings, make_prompt, render
from earwitness.qa.questions import Question, parse_questions

if TYPE_CHECKING:
    from earwitness.models.family import Family


FRAME_TOKENS = 128
"""More than a family puts around the audio and the text."""


def load_questions(
    location: str,
    family: "Family | None",
    prompt: PromptSettings,
    audio_root: str | None = None,
    need_answers: bool | None = True,
    skip_bad: bool = False,
    answer_format: AnswerFormat = "auto",
) -> list[Question]:
    """Raise with all the file's problems together or, with `skip_bad`, list them and leave those rows out.

    With `need_answers` None, a file may give all its answers or none.
    """
    rows, problems = parse_questions(location, audio_root, bool(need_answers), answer_format)
    if need_answers is None and any(row.gold for row in rows):
        problems += [f"{row.place}: it has no answer, but other rows do. Fill it in." for row in rows if not row.gold]
        rows = [row for row in rows if row.gold]
    clips = probe_clips(row.clip.path for row in rows)
    questions = []
    for row in rows:
        clip = clips[row.clip.path]
        if isinstance(clip, UserError):
            problems.append(f"{row.place}: {clip}")
            continue
        question = replace(row, clip=clip.cropped(prompt.crop_seconds) if prompt.crop_seconds else clip)
        if family and (excess := _too_long(question, family, prompt)):
            problems.append(f"{row.place}: {excess}")
        else:
            questions.append(question)
    return report_or_skip(location, problems, questions, skip_bad)


def check_lengths(location: str, questions: Sequence[Question], family: "Family", settings: PromptSettings) -> None:
    """For questions that have grown since they were loaded."""
    excesses = ((question, _too_long(question, family, settings)) for question in questions)
    problems = [f"{question.place}: with its evidence, {excess}" for question, excess in excesses if excess]
    report_or_skip(location, problems, questions)


def _too_long(question: Question, family: "Family", settings: PromptSettings) -> str | None:
    seconds = question.clip.seconds
    if seconds > family.longest_seconds:
        return (
            f"the clip lasts {seconds:.0f} s, and this model hears {family.longest_seconds:.0f} s. "
            "Set --prompt.crop_seconds."
        )
    # A token is a byte or more, so most prompts can be seen to fit with no tokenising.
    text = unicodedata.normalize("NFC", render(question, settings.template)).encode(errors="replace")
    if len(family.audio_ids(question.clip.samples)) + len(text) + FRAME_TOKENS < min(
        settings.max_tokens, family.context_tokens
    ):
        return None
    tokens = len(make_prompt(family, question, settings).ids)
    if tokens >= family.context_tokens:
        return (
            f"the prompt has {tokens} tokens with its {seconds:.0f} s of audio, and this model reads "
            f"{family.context_tokens}. Set --prompt.crop_seconds, or shorten the question."
        )
    if tokens > settings.max_tokens:
        return (
            f"the prompt has {tokens} tokens with its {seconds:.0f} s of audio, over the limit of "
            f"{settings.max_tokens}. Raise --prompt.max_tokens, or set --prompt.crop_seconds."
        )
    return None
