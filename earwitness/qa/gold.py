"""Which choices a file's answers mean. The whole file is read one way, as texts, letters or indices, or refused."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from earwitness.errors import UserError
from earwitness.qa.choices import LETTERS, split_labels, without_labels

AnswerFormat = Literal["auto", "text", "letter", "index0", "index1"]
Positions = frozenset[int]

_FORMATS: dict[AnswerFormat, str] = {
    "text": "as a choice's text",
    "letter": "as a letter",
    "index0": "as an index from 0",
    "index1": "as an index from 1",
}
_NEARLY_ALL = 0.9
"""Texts that fit this share of the rows may well be meant, with a typo in each of the others."""
_LETTER = re.compile(r"[(\[]?([A-Za-z])[.):\]]?")
_LETTER_AND_TEXT = re.compile(r"\(?([A-Za-z])[.):]\s+(.+)", re.DOTALL)
_INDEX = re.compile(r"([0-9]{1,2})(?:\.0+)?")  # pandas makes floats of a column that has an empty cell.


@dataclass(frozen=True, slots=True)
class Answer:
    """A row's answer as it was written."""

    text: str
    choices: Sequence[str]
    format: AnswerFormat
    place: str

    @property
    def problem(self) -> str:
        if self.format == "auto":
            return f"the answer {self.text!r} is not among {list(self.choices)}. Give the text of a choice."
        return (
            f"the answer {self.text!r}, {_FORMATS[self.format]}, is not among {list(self.choices)}. "
            "Correct it, or change the answer_format."
        )

    def read(self, form: AnswerFormat) -> Positions:
        """Empty if the answer means no choice in this format."""
        text, position = self.text.strip(), -1
        if form == "text":
            return (matching(self.text, self.choices) or self._by_label()) if self.text else frozenset()
        if form == "letter" and (found := _LETTER.fullmatch(text)):
            position = LETTERS.index(found[1].upper())
        elif form in ("index0", "index1") and (found := _INDEX.fullmatch(text)):
            position = int(found[1]) - (form == "index1")
        if 0 <= position < len(self.choices) and self.choices[position]:
            return matching(self.choices[position], self.choices)
        return frozenset()

    def _by_label(self) -> Positions:
        """Either "B" where a choice is written "B. a bell", or "B. a bell" where the second one is "a bell"."""
        text, labelled = self.text.strip(), split_labels(self.choices)
        if found := _LETTER.fullmatch(text):
            own = [words for label, words in labelled if label == found[1].upper()]
            return matching(own[0], self.choices) if own else frozenset()
        if found := _LETTER_AND_TEXT.fullmatch(text):
            positions = matching(found[2], self.choices)
            return positions if LETTERS.index(found[1].upper()) in positions else frozenset()
        return frozenset()


def matching(answer: str, choices: Sequence[str]) -> Positions:
    """Positions with exactly this text or, failing that, the one text that differs only in how it is written."""
    texts = without_labels(choices)
    pairs = list(zip(choices, texts, strict=True))
    meant = {text for choice, text in pairs if answer in (choice, text)}
    if not meant:
        meant = {text for choice, text in pairs if _fold(answer) in (_fold(choice), _fold(text))}
    return frozenset(index for index, text in enumerate(texts) if {text} == meant)


def find_gold(location: str, answers: Sequence[Answer]) -> list[Positions]:
    """Each row's right positions. A row whose answer means none of its choices gets an empty set."""
    unstated = [answer for answer in answers if answer.format == "auto"]
    readings = {form: [answer.read(form) for answer in unstated] for form in _FORMATS}
    likely = _likely_formats(readings)
    for row, answer in enumerate(unstated):
        meanings = {form: readings[form][row] for form in likely if readings[form][row]}
        if len(set(meanings.values())) > 1:
            ways = ", and ".join(f"{answer.choices[min(gold)]!r} {_FORMATS[form]}" for form, gold in meanings.items())
            raise UserError(
                f"{location}, {answer.place}: the answer {answer.text!r} means {ways}. The other rows do not "
                f"settle it. Set --answer-format to {' or '.join(meanings)}."
            )
    inferred = iter(readings[likely[0]])
    return [next(inferred) if answer.format == "auto" else answer.read(answer.format) for answer in answers]


def _likely_formats(readings: Mapping[AnswerFormat, Sequence[Positions]]) -> list[AnswerFormat]:
    """Best first, those that fit every row that any format fits; or else most such rows; or else all formats."""
    rows = sum(map(any, zip(*readings.values(), strict=True)))
    fits = {form: sum(map(bool, golds)) for form, golds in readings.items()}
    ranked = sorted(fits, key=lambda form: -fits[form])
    if fits[ranked[0]] == rows:
        return [form for form in ranked if fits[form] >= rows * (_NEARLY_ALL if form == "text" else 1)]
    return [form for form in ranked if 2 * fits[form] > rows] or ranked


def _fold(text: str) -> str:
    """Case, spacing and the zeros that end a decimal make no difference."""
    text = " ".join(text.split()).casefold()
    return text.rstrip("0").rstrip(".") if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) else text
