"""The quick start's questions, about sounds that are synthesised on the spot."""

from collections.abc import Callable

import numpy as np

from earwitness.data import storage
from earwitness.data.audio import SAMPLE_RATE, Clip, encode
from earwitness.qa.questions import Question, write_questions

Sound = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
"""From times in seconds and a pitch in Hz to samples."""

WORDINGS = ("What is making this sound?", "Which sound can be heard?", "What is in the recording?")
CLIPS = {"train": 600, "dev": 400}


def _sweep(pitch: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE)


def _noise(t: np.ndarray, low: float, high: float, rng: np.random.Generator) -> np.ndarray:
    frequencies = np.fft.rfftfreq(len(t), 1 / SAMPLE_RATE)
    return np.fft.irfft(np.fft.rfft(rng.normal(size=len(t))) * (low < frequencies) * (frequencies < high), len(t))


def _cycle(t: np.ndarray, slowest: float, fastest: float, rng: np.random.Generator) -> np.ndarray:
    """Rises from 0 to 1, so many times a second."""
    return (t * rng.uniform(slowest, fastest) + rng.random()) % 1


SOUNDS: dict[str, Sound] = {
    "beep": lambda t, hz, rng: np.sin(2 * np.pi * 2 * hz * t) * (_cycle(t, 3, 6, rng) < 0.5),
    "siren": lambda t, hz, rng: _sweep(hz * (2 + 0.7 * np.sin(2 * np.pi * _cycle(t, 1.5, 3, rng)))),
    "bird": lambda t, hz, rng: _sweep(hz * (6 + 4 * _cycle(t, 5, 9, rng))),
    "buzzer": lambda t, hz, rng: 2 * (t * hz / 3 % 1) - 1,
    "bell": lambda t, hz, rng: np.sin(2 * np.pi * hz * np.outer(t, [1, 2.76, 5.4])).sum(axis=1) * np.exp(-3 * t),
    "steam": lambda t, hz, rng: _noise(t, 6 * hz, 8000, rng),
    "thunder": lambda t, hz, rng: _noise(t, 20, hz, rng),
    "clock": lambda t, hz, rng: _noise(t, hz, 6000, rng) * np.exp(-40 * _cycle(t, 3, 6, rng)),
}


def synthesise_questions(folder: str, split: str) -> str:
    """Write a split's clips and its question file unless they are there, and give the file's location."""
    location = storage.join(folder, f"{split}.jsonl")
    if not storage.exists(location):
        rng = np.random.default_rng(list(split.encode()))
        paths = (storage.join(folder, f"{split}/{number:04}.flac") for number in range(CLIPS[split]))
        write_questions(location, [_ask(f"{split}_{number:04}", path, rng) for number, path in enumerate(paths)])
    return location


def _ask(identifier: str, path: str, rng: np.random.Generator) -> Question:
    choices = rng.choice(list(SOUNDS), 4, replace=False).tolist()
    gold = int(rng.integers(4))
    t = np.arange(rng.integers(SAMPLE_RATE * 3 // 4, SAMPLE_RATE * 5 // 4)) / SAMPLE_RATE
    sound = SOUNDS[choices[gold]](t, rng.uniform(300, 600), rng)
    waveform = (sound / np.abs(sound).max() + rng.normal(0, rng.uniform(0.002, 0.04), len(t))) * rng.uniform(0.1, 0.7)
    storage.write_bytes(path, encode(waveform, SAMPLE_RATE, "FLAC"))
    wording = WORDINGS[rng.integers(len(WORDINGS))]
    return Question(identifier, Clip(path, len(t)), wording, tuple(choices), frozenset({gold}), "synthetic", "sound")
