"""Which choices a file's answers mean: their text, or a letter or an index when the whole file agrees."""

import re
from collections.abc import Sequence

from earwitness.errors import require

Choices = Sequence[str]


def matching(answer: str, choices: Choices) -> frozenset[int]:
    """Positions with exactly this text or, failing that, the one text that differs only in case or spacing."""
    if exact := frozenset(index for index, choice in enumerate(choices) if choice == answer):
        return exact
    folded = _fold(answer)
    close = frozenset(index for index, choice in enumerate(choices) if _fold(choice) == folded)
    return close if len({choices[index] for index in close}) == 1 else frozenset()


def find_gold(answers: Sequence[str], choices: Sequence[Choices]) -> list[frozenset[int]]:
    """Each row's right positions. A row whose answer means none of its choices gets an empty set."""
    rows = list(zip(answers, choices, strict=True))
    as_written = [matching(answer, options) if answer else frozenset() for answer, options in rows]
    given = [(answer.strip(), options) for answer, options in rows if answer]
    if 2 * sum(map(bool, as_written)) > len(given):
        return as_written
    first = _first_label(given)
    if first is None:
        return as_written
    positions = [_number(answer.strip()) - first if answer else -1 for answer in answers]
    return [
        matching(options[position], options) if 0 <= position < len(options) else frozenset()
        for position, options in zip(positions, choices, strict=True)
    ]


def _first_label(given: Sequence[tuple[str, Choices]]) -> int | None:
    """The number that stands for the first choice, or None unless all answers are letters or all indices."""
    if all(re.fullmatch(r"\(?[A-Za-z][.)]?", answer) for answer, _ in given):
        return 0
    if not all(re.fullmatch(r"[0-9]{1,2}", answer) for answer, _ in given):
        return None
    from_zero = all(int(answer) < len(options) for answer, options in given)
    from_one = all(1 <= int(answer) <= len(options) for answer, options in given)
    require(
        not (from_zero and from_one),
        "the answers are numbers that could count from 0 or from 1. Give each as a letter or as its text.",
    )
    return 0 if from_zero else 1 if from_one else None


def _number(label: str) -> int:
    return int(label) if label.isdigit() else ord(label.strip("().").upper()) - ord("A")


def _fold(text: str) -> str:
    return " ".join(text.split()).casefold()
