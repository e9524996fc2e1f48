"""Which analyzer could help with a question. It sees no answer, and prefers no route to a wrong one."""

import re
from collections.abc import Sequence
from typing import Literal, get_args

from earwitness.tagger.phrases import CUES, MUSIC, THEORY, VETOES

Route = Literal["same_speaker", "speaker_turns", "background_scene", "music_detail", "prosody", "silence"]
ROUTES: tuple[Route, ...] = get_args(Route)
"""In order of priority."""

_PATTERNS = {
    name: [re.compile(rf"\b(?:{'|'.join(phrases)})(?!\w)") for phrases in (CUES[name], VETOES[name])] for name in ROUTES
}
_ABOUT_WORDS = re.compile(
    r"\b(?:mentioned|referred to|topic|discuss(?:ed|ing)|talk(?:s|ed|ing)? about|sa(?:y|ys|id)|"
    r"according to (?:the|first|second) speaker|how many times does the word|relationship|related|"
    r"(?:first|second) speaker|speaker \d)\b"
)
_ABOUT_SOUND = re.compile(
    rf"\b(?:sounds?|hear|heard|noise|tone|voices?|accent|emotion\w*|feel\w*|sarcas\w+|pitch|loud\w*|{MUSIC})\b"
)


def route(question: str, choices: Sequence[str]) -> Route | None:
    text = _normalised(question)
    for name, (cue, veto) in _PATTERNS.items():
        if cue.search(text) and not veto.search(text):
            matches_choices = name in ("background_scene", "music_detail")
            return None if matches_choices and not _describe_sounds(choices) else name
    return None


def is_semantic(question: str) -> bool:
    """Whether it asks what was said, and nothing of how it sounds. Those get the prompt that forbids reasoning."""
    text = _normalised(question)
    return bool(_ABOUT_WORDS.search(text)) and not _ABOUT_SOUND.search(text)


def _normalised(question: str) -> str:
    return " ".join(question.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())


def _describe_sounds(choices: Sequence[str]) -> bool:
    """CLAP can match words to a clip, but not numbers, bare letters, yes and no, or keys, chords and scales."""
    texts = [_normalised(choice) for choice in choices]
    in_words = all(re.search(r"[^\W\d]{3}", text) and not re.match(r"\W*(?:\d|yes\b|no\b)", text) for text in texts)
    return in_words and not all(re.search(rf"\b(?:{THEORY})\b", text) for text in texts)
