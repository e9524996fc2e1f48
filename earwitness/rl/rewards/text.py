"""The answer in a reply, and how near it is to a reference. Each score is 1 for a perfect answer."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

_THOUGHT = re.compile(r"(?i)<(/?)(?:think|thinking|thought)>")
_ANSWER = re.compile(r"(?i)<answer>")
_ANSWER_END = re.compile(r"(?i)</answer>")
# Chinese and Japanese put no spaces between words.
_UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"
_WORD = re.compile(f"[{_UNSPACED}]|[^ {_UNSPACED}]+")
_NEEDLESS_SPACE = re.compile(f"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}])")
# Group 1 is punctuation that changes the meaning: we're, 3.5, 1:30, -5, .5 and C#.
_SIGN = re.compile(r"((?<=\w)'(?=\w)|(?<=\d)[.,:/](?=\d)|(?<![\w.-])[-.](?=\d)|(?<=\w)#)|[^\w\s]|_")


def after_thinking(reply: str) -> str:
    """Nothing, for a reply that was cut off while thinking."""
    *earlier, last = _THOUGHT.split(reply)
    return last if not earlier or earlier[-1] == "/" else ""


def answer_of(reply: str) -> str:
    """What follows the thinking or, if that has <answer> tags, what the last pair holds."""
    return _ANSWER_END.split(_ANSWER.split(after_thinking(reply))[-1])[0].strip()


def alternatives(reference: str) -> list[str]:
    """The right answers. A list of texts gives several."""
    with suppress(ValueError, RecursionError):
        listed = json.loads(reference) if reference.lstrip().startswith("[") else None
        if listed and all(isinstance(text, str) for text in listed):
            return list(map(answer_of, listed))
    return [answer_of(reference)]


def normalise(text: str) -> str:
    """Without case, punctuation, extra spaces, or differences in how Unicode spells a character."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    spaced = _SIGN.sub(lambda found: found[1] or _unless_punctuation(found[0]), folded)
    return _NEEDLESS_SPACE.sub("", " ".join(spaced.split()))


def word_accuracy(answer: str, reference: str) -> float:
    return _accuracy(_WORD.findall(normalise(answer)), _WORD.findall(normalise(reference)))


def character_accuracy(answer: str, reference: str) -> float:
    return _accuracy(normalise(answer), normalise(reference))


def exact_match(answer: str, reference: str) -> float:
    """A reference of nothing but punctuation is compared as it is, or an empty reply would match it."""
    wanted = normalise(reference)
    return float(normalise(answer) == wanted if wanted else answer == reference)


def chrf(answer: str, reference: str) -> float:
    """On the texts as they are written, which is how sacreBLEU reports it."""
    answer, reference = (unicodedata.normalize("NFC", text) for text in (answer, reference))
    return 1.0 if answer == reference else _chrf().sentence_score(answer, [reference]).score / 100


def _unless_punctuation(sign: str) -> str:
    """Symbols stay, and so do marks, such as the vowel signs of Devanagari."""
    category = unicodedata.category(sign)
    return "" if category == "Cf" else " " if category.startswith("P") or sign == "`" else sign


def _accuracy(answer: Sequence[str], reference: Sequence[str]) -> float:
    """1 less the error rate. It has no floor, so that a group of poor answers still has a best one."""
    from rapidfuzz.distance import Levenshtein

    return 1 - Levenshtein.distance(answer, reference) / max(len(reference), 1)


@cache
def _chrf() -> Any:
    from sacrebleu.metrics import CHRF

    return CHRF()
