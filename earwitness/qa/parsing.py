"""Which choice a completion gives."""

import re

from earwitness.qa.questions import LETTERS

_DECORATION = re.compile(r"</?answer>|\\boxed|\\text\w*|[*_`$#\"'“”{}]")
_OPENING = r"[ (\[]{0,3}"
# A letter counts only when no word follows it: "A dog barks" starts with an article, and "A or B" hedges.
_LETTER = r"([A-Z])(?= ?(?:[.):\]!(]|- |$))(?![.)]\w|[.)\]]? (?:or|and) \(?[A-Z]\b)"
_ALONE = re.compile(rf"{_OPENING}([A-Za-z])[.)\]]*")
_STATED = re.compile(rf"(?i:\banswer(?: is)? ?[:=]?\s*(?:option |choice )?){_OPENING}{_LETTER}", re.MULTILINE)
_LEADING = re.compile(rf"^(?i:option |choice )?{_OPENING}{_LETTER}", re.MULTILINE)


def parse_choice(completion: str, choices: int) -> int | None:
    """The index of the one valid letter given after the last `</think>`, or None."""
    reply = completion.rpartition("</think>")[2]
    if "<think>" in reply:
        return None
    reply = "\n".join(" ".join(line.split()) for line in _DECORATION.sub("", reply).splitlines()).strip()
    alone = _ALONE.fullmatch(reply)
    letters = {alone[1].upper()} if alone else set(_STATED.findall(reply)[-1:] or _LEADING.findall(reply))
    if len(letters) != 1:
        return None
    index = LETTERS.index(letters.pop())
    return index if index < choices else None
