"""From a question to the ids that a model reads."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from earwitness.errors import require
from earwitness.models.prompt import Prompt
from earwitness.qa.questions import LETTERS, Question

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

EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
_FIELD = re.compile(r"\{(letters|question|choices)\}")


@dataclass(frozen=True)
class PromptSettings:
    """What the model reads."""

    template: str = TEMPLATE
    """Text with {question}, {choices} and, if wanted, {letters}."""
    thinking: bool = True
    """False starts every reply with an empty think block, so that a Thinking model answers at once."""
    time_markers: bool = True
    """Whether MOSS-Audio reads the elapsed seconds between its audio tokens."""
    max_tokens: int = 8192
    """A longer prompt, audio included, is an error; it is never cut."""
    crop_seconds: float | None = None
    """Keep only this much of the start of each clip."""

    def __post_init__(self) -> None:
        fields = set(_FIELD.findall(self.template))
        require(fields >= {"question", "choices"}, "prompt.template must hold {question} and {choices}.")
        require(self.crop_seconds is None or self.crop_seconds > 0, "prompt.crop_seconds must be above 0.")


def render(question: Question, template: str = TEMPLATE) -> str:
    """Fill the template in one pass, so that braces in a question stay text. A hint goes above the question."""
    letters = LETTERS[: len(question.choices)]
    lines = (f"{letter}. {choice}" for letter, choice in zip(letters, question.texts, strict=True))
    fields = {"letters": ", ".join(letters), "question": question.text, "choices": "\n".join(lines)}
    cut = template.rfind("\n", 0, template.index("{question}")) + 1
    above, below = (_FIELD.sub(lambda match: fields[match[1]], part) for part in (template[:cut], template[cut:]))
    return f"{above}{question.hint}\n{below}" if question.hint else above + below


def make_prompt(family: "Family", question: Question, settings: PromptSettings, seed: int = 0) -> Prompt:
    prompt = family.prompt(render(question, settings.template), question.clip, seed)
    return prompt if settings.thinking else prompt.followed_by(family.encode_controls(EMPTY_THOUGHT))


def letter_ids(family: "Family", count: int = len(LETTERS)) -> list[int]:
    return [family.encode(letter)[0] for letter in LETTERS[:count]]
