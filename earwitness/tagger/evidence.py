"""Findings as a few lines of a prompt. They name no letter, so they hold for every order of the choices."""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from statistics import median

from earwitness.qa.questions import Question
from earwitness.tagger.catalog import Finding, Request
from earwitness.tagger.routing import Route

CAUTION = "Automatic analysis, which may be wrong. Where it conflicts with the audio, trust the audio."
NO_REASONING = "Do NOT reason or explain. Give the letter at once."
MOST_LISTED = 60

_CAPTIONS = {"background_scene": "The sound of {}", "music_detail": "Music with {}"}


def request(route: Route, question: Question) -> Request:
    if route not in _CAPTIONS:
        return Request(question.clip)
    return Request(question.clip, tuple(sorted({_caption(route, choice) for choice in question.texts})))


def evidence(route: Route, question: Question, finding: Finding) -> str:
    """The block for a prompt, or nothing if nothing was found."""
    body = _matches(route, question, finding) if route in _CAPTIONS else _WRITERS[route](finding)
    return f"{CAUTION}\n{body}" if body else ""


def _caption(route: Route, choice: str) -> str:
    return _CAPTIONS[route].format(choice.strip().lower())


def _matches(route: Route, question: Question, finding: Finding) -> str:
    scored = {choice: finding["similarity"][_caption(route, choice)] for choice in question.texts}
    ranked = sorted(scored, key=lambda choice: (-scored[choice], choice))
    return "Audio-text similarity: " + _listed([f'"{choice}" {scored[choice]:.2f}' for choice in ranked])


def _pauses(finding: Finding) -> str:
    spans = finding["spans"]
    total = sum(end - start for start, end in spans)
    pauses = [f"{before[1]:.2f}-{after[0]:.2f} s" for before, after in pairwise(spans)]
    extent = f", from {spans[0][0]:.2f} s to {spans[-1][1]:.2f} s" if spans else ""
    share = f"Of {finding['seconds']:.2f} s, {total:.2f} s hold"
    if finding["speech"]:
        heading = f"{share} speech{extent}.\nPauses"
    else:
        heading = f"No speech was found. {share} sound{extent}.\nQuiet gaps between sounds"
    return f"{heading}: {len(pauses)}. {_listed(pauses)}".strip()


def _words(finding: Finding) -> str:
    if not (words := finding["words"]):
        return ""
    usual = median(word["decibels"] for word in words)
    lines = [
        f"{word['word']} ({word['start']:.1f}-{word['end']:.1f} s, {word['hertz']:.0f} Hz"
        f"{' rising' if word['semitones_rise'] > 2 else ' falling' if word['semitones_rise'] < -2 else ''}"
        f", {word['decibels'] - usual:+z.0f} dB)"
        for word in words
    ]
    return "Words, with time, pitch and relative loudness: " + _listed(lines)


def _turns(finding: Finding) -> str:
    if not (turns := finding["turns"]):
        return ""
    listed = _listed([f"speaker {speaker} {start:.1f}-{end:.1f} s" for speaker, start, end in turns])
    return f"Speakers: {len({turn[0] for turn in turns})}. Turns: {len(turns)}.\n{listed}"


def _voices(finding: Finding) -> str:
    if not (similarity := finding["similarity"]):
        return ""
    segments = [f"{n} at {start:.1f}-{end:.1f} s" for n, (start, end) in enumerate(finding["segments"], 1)]
    pairs = [f"{a + 1} and {b + 1} {similarity[a][b]:.2f}" for a, b in combinations(range(len(segments)), 2)]
    return f"Speech segments: {_listed(segments)}\nVoice similarity, from -1 to 1: {_listed(pairs)}"


def _listed(items: Sequence[str]) -> str:
    rest = f"; and {len(items) - MOST_LISTED} more" if len(items) > MOST_LISTED else ""
    return "; ".join(items[:MOST_LISTED]) + rest


_WRITERS: dict[Route, Callable[[Finding], str]] = {
    "silence": _pauses,
    "prosody": _words,
    "speaker_turns": _turns,
    "same_speaker": _voices,
}
