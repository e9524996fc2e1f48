"""From a question to the ids that a model reads."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from earwitness.errors import require
from earwitness.models.prompt import Message, Prompt
from earwitness.qa.questions import LETTERS, Question
from earwitness.rl.prompts import ChatSettings, start_reply, with_system
from earwitness.rl.samples import place_clips

if TYPE_CHECKING:
    from earwitness.models.family import Family

TEMPLATE = """\
You are an expert in audio understanding.
IMPORTANT:
- You MUST listen to the audio carefully before answering.
- You MUST rely on the audio content to answer the question.
- Do NOT answer based only on the text of the question or choices.
- Answer with ONLY one letter: {letters}.
Question: {question}
Choices:
{choices}
Answer:"""
"""Figure 1 of the paper."""

_FIELD = re.compile(r"\{(letters|question|choices)\}")


@dataclass(frozen=True)
class PromptSettings(ChatSettings):
    """What the model reads."""

    template: str = TEMPLATE
    """Text with {question}, {choices} and, if wanted, {letters}."""

    def __post_init__(self) -> None:
        super().__post_init__()
        fields = set(_FIELD.findall(self.template))
        require(fields >= {"question", "choices"}, "prompt.template must hold {question} and {choices}.")


def render(question: Question, template: str = TEMPLATE) -> str:
    before, after = _around(question, template)
    return before + question.text + after


def as_messages(question: Question, template: str = TEMPLATE) -> tuple[Message, ...]:
    if question.inline_clips:
        before, after = _around(question, template)
        parts = tuple(filter(None, (before, *place_clips(question.text, question.clips), after)))
    else:
        parts = (*question.clips, render(question, template))
    system = [Message("system", (question.system,))] if question.system else []
    return (*system, Message("user", parts))


def make_prompt(family: "Family", question: Question, settings: PromptSettings, seed: int = 0) -> Prompt:
    if question.is_simple and not settings.system:
        prompt = family.prompt(render(question, settings.template), question.clip, seed)
    else:
        prompt = family.chat(with_system(as_messages(question, settings.template), settings), seed)
    return start_reply(family, prompt, settings)


def letter_ids(family: "Family", count: int = len(LETTERS)) -> list[int]:
    return [family.encode(letter)[0] for letter in LETTERS[:count]]


def _around(question: Question, template: str) -> tuple[str, str]:
    """What stands before and after the question's text. A hint goes above its line.

    Each piece of the template is filled in one pass, so that braces in a question stay text.
    """
    letters = LETTERS[: len(question.choices)]
    lines = (f"{letter}. {choice}" for letter, choice in zip(letters, question.texts, strict=True))
    fields = {"letters": ", ".join(letters), "question": question.text, "choices": "\n".join(lines)}
    start, _, end = template.partition("{question}")
    cut = start.rfind("\n") + 1
    above, left, after = (_FIELD.sub(lambda match: fields[match[1]], part) for part in (start[:cut], start[cut:], end))
    return (f"{above}{question.hint}\n{left}" if question.hint else above + left), after
