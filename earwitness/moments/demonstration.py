"""Recordings of synthesised sounds, for the training jobs when they are given no data."""

import numpy as np

from earwitness.data import storage
from earwitness.data.audio import SAMPLE_RATE, encode
from earwitness.moments.annotations import write_annotations
from earwitness.moments.synthesis import Mixing, mix
from earwitness.pocket.sounds import SOUNDS

RECORDINGS = {"train": 48, "dev": 16}
MIXING = Mixing(seconds=20, mean_gap=3, rate=SAMPLE_RATE)
CAPTIONS = {name: (f"the sound of a {name}", f"a {name} is heard") for name in SOUNDS}


def synthesise_split(folder: str, split: str) -> str:
    """Write a split's recordings and annotations unless they are there, and give the annotations' location."""
    location, rng, queries = f"{folder}/{split}.jsonl", np.random.default_rng(list(split.encode())), []

    def play(name: str) -> np.ndarray:
        seconds = [
            SOUNDS[name](np.arange(SAMPLE_RATE) / SAMPLE_RATE, pitch, rng) for pitch in [rng.uniform(300, 600)] * 4
        ]
        return np.concatenate(seconds[: rng.integers(2, 5)])

    if not storage.exists(location):
        for number in range(RECORDINGS[split]):
            name = f"{split}_{number:03}"
            waveform, own = mix(name, rng.normal(0, 0.1, 20 * SAMPLE_RATE), CAPTIONS, play, MIXING, rng)
            storage.write_bytes(f"{folder}/{name}.flac", encode(waveform, SAMPLE_RATE, "FLAC"))
            queries += own
        write_annotations(location, queries)
    return location
