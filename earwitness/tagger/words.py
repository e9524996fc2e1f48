"""Whisper's tokens as words with times, in any script."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from icu4py.breakers import WordBreaker

BROKEN = "\N{REPLACEMENT CHARACTER}"
"""What part of a character decodes to."""

Word = tuple[str, float, float]
"""Its text, its start and its end."""


def timed_words(tokenizer: Any, tokens: Sequence[int], times: Sequence[float]) -> list[Word]:
    """A token's time is its end. A token may hold parts of several words, or only part of a character."""
    places = [place for place, token in enumerate(tokens) if token < tokenizer.eos_token_id]  # The rest are controls.
    if not places:
        return []
    written = [tokens[place] for place in places]
    prefixes = [
        tokenizer.decode(written[: count + 1], clean_up_tokenization_spaces=False) for count in range(len(written))
    ]
    text = prefixes[-1]
    time_after = {0: times[max(0, places[0] - 1)]}
    for place, prefix in zip(places, prefixes, strict=True):
        whole_characters = len(prefix) if text.startswith(prefix) else len(prefix.rstrip(BROKEN))
        time_after.setdefault(whole_characters, times[place])
    pieces = list(_split(text))
    edges = np.interp(np.cumsum([0, *map(len, pieces)]), list(time_after), list(time_after.values())).tolist()
    words = (piece.replace(BROKEN, "").strip() for piece in pieces)
    return [word for word in zip(words, edges, edges[1:], strict=False) if _is_word(word[0])]


def _split(text: str) -> Iterator[str]:
    """Each piece is a word with the space before it and its punctuation."""
    for spaced in re.findall(r"\s*\S+", text):
        # No script with capitals is written without spaces. For the others ICU has dictionaries.
        caseless = any(unicodedata.category(character) == "Lo" for character in spaced)
        piece = ""
        for segment in WordBreaker(spaced, "und") if caseless else [spaced]:
            if _is_word(piece) and _is_word(segment):
                yield piece
                piece = ""
            piece += segment
        yield piece


def _is_word(text: str) -> bool:
    return any(character.isalnum() for character in text)
