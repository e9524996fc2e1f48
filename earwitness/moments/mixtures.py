"""The synthesis stage: from files of clips and backgrounds to files of recordings."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from tqdm import tqdm

from earwitness.audio import encode, excerpt, measure
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query, write_annotations
from earwitness.moments.recordings import AudioIndex, Recording
from earwitness.moments.synthesis import Mixing, mix, trim
from earwitness.runs import Record, Run

AUDIO, ANNOTATIONS = "audio", "annotations.jsonl"
ATTEMPTS = 1000


@dataclass(frozen=True)
class Ingredients:
    captions: dict[str, tuple[str, ...]]
    clips: dict[str, Recording]
    backgrounds: dict[Recording, float]
    """With their lengths in seconds."""

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr([self.captions, list(self.backgrounds.values())]).encode()).hexdigest()[:16]

    @classmethod
    def gather(
        cls,
        table: str,
        captions: Mapping[str, tuple[str, ...]],
        clips: Sequence[str],
        backgrounds: Sequence[str],
        skip_bad: bool,
    ) -> "Ingredients":
        index, found, problems = AudioIndex(clips), {}, []
        for name in captions:
            try:
                measure(index.find(name).source())
                found[name] = index.find(name)
            except UserError as error:
                problems.append(str(error))
        report_or_skip(table, problems, found, skip_bad)
        lengths = {
            recording: np.divide(*measure(recording.source())).item()
            for recording in AudioIndex(backgrounds).recordings
        }
        return cls({name: captions[name] for name in found}, found, lengths)


def write_mixtures(run: Run, ingredients: Ingredients, settings: Mixing, count: int, seed: int) -> Record:
    backgrounds, lengths = list(ingredients.backgrounds), np.array(list(ingredients.backgrounds.values()))

    @lru_cache(256)
    def load(name: str) -> np.ndarray:
        clip = excerpt(ingredients.clips[name].source(), settings.rate)
        require(clip.any(), f"The clip {name} is silent. Remove it from the captions.")
        return trim(clip, settings.rate)

    def make(number: int) -> list[Query]:
        name, rng = f"mix{seed}_{number:06}", np.random.default_rng([seed, number])
        chosen = rng.choice(len(backgrounds), p=lengths / lengths.sum())
        start = rng.uniform(0, max(0, lengths[chosen] - settings.seconds))
        background = excerpt(backgrounds[chosen].source(), settings.rate, start, settings.seconds)
        for _ in range(ATTEMPTS):  # A recording with no clip would have no annotation.
            waveform, queries = mix(name, background, ingredients.captions, load, settings, rng)
            if queries:
                if not run.has(f"{AUDIO}/{name}.flac"):
                    run.write(f"{AUDIO}/{name}.flac", encode(waveform, settings.rate, "FLAC"))
                return queries
        raise UserError("No clip fits in a recording. Raise --mixing.seconds, or lower --mixing.mean_gap.")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        queries = [
            query for own in tqdm(pool.map(make, range(count)), "Mixing", count, unit="recording") for query in own
        ]
    write_annotations(run.path(ANNOTATIONS), queries)
    return {"recordings": count, "queries": len(queries)}
