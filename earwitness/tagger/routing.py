"""Which analyzer could help with a question. It sees no answer, and prefers no route to a wrong one."""

import re
from collections.abc import Sequence
from typing import Literal, get_args

Route = Literal["same_speaker", "speaker_turns", "background_scene", "music_detail", "prosody", "silence"]
ROUTES: tuple[Route, ...] = get_args(Route)
"""In order of priority."""

_PEOPLE = r"(?:speakers?|people|persons|individuals|participants|voices)"
_PLACE = r"(?:environment|setting|location|scene|surroundings|venue)"
_ANY = r"(?: \S+){0,6}? "

_CUES: dict[Route, list[str]] = {
    "same_speaker": [r"same (?:speaker|person|individual|voice)", r"(?:different|identical) (?:speakers?|person) or"],
    "speaker_turns": [
        rf"(?:how many|number of|count of)(?: \w+)? {_PEOPLE}",
        r"(?:speaking|speaker|conversational) (?:turns|changes)",
        r"(?:how many|number of) turns",
        r"speakers? (?:change|switch|take turns)",
        r"(?:who|which speaker) (?:speaks|talks) (?:the )?(?:most|more|least|longest|longer|first|last)",
    ],
    "background_scene": [
        r"(?:background|ambient) (?:sounds?|noises?|scenes?)",
        r"heard in the background",
        rf"(?:which|what){_ANY}{_PLACE}",
        rf"(?:identify|infer) the(?: \w+)? {_PLACE}",
        rf"where{_ANY}(?:taking place|take place|happening|recorded|occurring)",
    ],
    "music_detail": [
        r"(?:which|what)(?: \w+){0,5}? (?:instruments?|instrumentation|genres?)",
        r"(?:genre|style|type|kind) of (?:the |this )?(?:music|song|track|vocals?|vocalist|singing)",
        r"(?:musical|vocal|singing) (?:style|genre|delivery|performance)",
        r"(?:sound texture|texture of the (?:sound|audio|music))",
        r"(?:mood|atmosphere|tempo)(?: \w+)? of (?:the |this )?(?:music|song|track|piece)",
    ],
    "prosody": [
        r"(?:un)?stressed (?:words?|syllables?|phonemes?)",
        r"(?:word|syllable)s?(?: \w+){0,3}? (?:stressed|emphasi[sz]ed|loudest)",
        r"(?:the stress|stress pattern|emphasis) (?:in|on|of) (?:this|the) (?:sentence|utterance|word|speech)",
        r"(?:intonation|prosody|prosodic|speaking rate|speech rate)",
        r"(?:speaker's|speaking|voice) (?:pitch|volume|speed|pace)",
        r"which word (?:appears|comes|is (?:said|spoken)) (?:first|second|last|later|earlier)",
    ],
    "silence": [
        r"(?:pauses?|paused|silences?)",
        r"(?:duration|length) of (?:all |the )*(?:spoken|speech)",
        r"how long (?:is|does) the (?:speech|recording|clip)",
    ],
}
_MUSIC = r"music|musical|song|genre|instruments?|melody|chords?|track|singing|sings?"
_VETOES: dict[Route, str] = {
    "same_speaker": r"mentioned",
    "speaker_turns": rf"mentioned|did|were|according to the speaker|{_MUSIC}",
    "background_scene": rf"mentioned|conversation|dialogue|suitable|{_MUSIC}",
    "music_detail": r"chords?|key|bpm|beats per|not|lyrics|harmonic|role|effect|similarities",
    "prosody": _MUSIC,
    "silence": rf"mentioned|{_MUSIC}",
}
_PATTERNS = {
    name: (re.compile(rf"\b(?:{'|'.join(_CUES[name])})\b"), re.compile(rf"\b(?:{_VETOES[name]})\b")) for name in ROUTES
}
_ABOUT_WORDS = re.compile(
    r"\b(?:mentioned|referred to|topic|discuss(?:ed|ing)|talk(?:s|ed|ing)? about|sa(?:y|ys|id)|"
    r"according to (?:the|first|second) speaker|how many times does the word|relationship|related|"
    r"(?:first|second) speaker|speaker \d)\b"
)
_ABOUT_SOUND = re.compile(
    rf"\b(?:sounds?|hear|heard|noise|tone|voices?|accent|emotion\w*|feel\w*|sarcas\w+|pitch|loud\w*|{_MUSIC})\b"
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
    """CLAP can match words to a clip, but not numbers, bare letters or yes and no."""
    return all(re.search(r"[^\W\d]{3}", c) and not re.match(r"\W*(?:\d|yes\b|no\b)", c.casefold()) for c in choices)
