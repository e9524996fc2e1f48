"""The synthesis stage: from files of clips and backgrounds to files of recordings."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from tqdm import tqdm

from earwitness.data import digests
from earwitness.data.audio import encode, excerpt
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments import format_1
from earwitness.moments.annotations import Query, write_annotations
from earwitness.moments.check import Audio, check_names, check_recordings
from earwitness.moments.recordings import AudioIndex
from earwitness.moments.synthesis import Mixing, mix, trim
from earwitness.problems import load_together
from earwitness.runs.folder import Record, Run

AUDIO, ANNOTATIONS = "audio", "annotations.jsonl"
ATTEMPTS = 1000


@dataclass(frozen=True)
class MixtureSources:
    captions: dict[str, tuple[str, ...]]
    clips: dict[str, Audio]
    backgrounds: list[Audio]

    @property
    def hashes(self) -> dict[str, str]:
        """Each is drawn by its position, so their order counts."""
        return {
            "captions": digests.of_values(list(self.captions.values())),
            "clips": digests.of_values([audio.checked.digest for audio in self.clips.values()]),
            "backgrounds": digests.of_values([audio.checked.digest for audio in self.backgrounds]),
        }

    def format_1(self) -> dict[str, str]:
        return {"clips": format_1.clips_hash(self.captions, [audio.checked.seconds for audio in self.backgrounds])}

    @classmethod
    def gather(
        cls,
        table: str,
        captions: Mapping[str, tuple[str, ...]],
        clips: Sequence[str],
        backgrounds: Sequence[str],
        skip_bad: bool,
    ) -> "MixtureSources":
        named, unnamed = check_names(captions, AudioIndex(clips)), check_recordings(AudioIndex(backgrounds).recordings)
        found, usable = load_together(
            [
                partial(_sound, table, {name: named[name] for name in captions}, skip_bad),
                partial(_sound, "--backgrounds", dict(enumerate(unnamed)), skip_bad),
            ]
        )
        return cls({name: captions[name] for name in found}, found, list(usable.values()))


def _sound(source: str, results: Mapping[Any, Audio | UserError], skip_bad: bool) -> dict[Any, Audio]:
    problems = [str(result) for result in results.values() if isinstance(result, UserError)]
    return report_or_skip(source, problems, {key: x for key, x in results.items() if isinstance(x, Audio)}, skip_bad)


def write_mixtures(run: Run, sources: MixtureSources, settings: Mixing, count: int, seed: int) -> Record:
    backgrounds = [audio.recording for audio in sources.backgrounds]
    lengths = np.array([audio.checked.seconds for audio in sources.backgrounds])

    @lru_cache(256)
    def load(name: str) -> np.ndarray:
        clip = excerpt(sources.clips[name].recording.stored, settings.rate)
        require(clip.any(), f"The clip {name} is silent. Remove it from the captions.")
        return trim(clip, settings.rate)

    def make(number: int) -> list[Query]:
        name, rng = f"mix{seed}_{number:06}", np.random.default_rng([seed, number])
        chosen = rng.choice(len(backgrounds), p=lengths / lengths.sum())
        start = rng.uniform(0, max(0, lengths[chosen] - settings.seconds))
        background = excerpt(backgrounds[chosen].stored, settings.rate, start, settings.seconds)
        for _ in range(ATTEMPTS):  # A recording with no clip would have no annotation.
            waveform, queries = mix(name, background, sources.captions, load, settings, rng)
            if queries:
                file, content = f"{AUDIO}/{name}.flac", encode(waveform, settings.rate, "FLAC")
                if not (run.has(file) and run.read(file) == content):  # Format 1 could not tell its clips from others.
                    run.write(file, content)
                return queries
        raise UserError("No clip fits in a recording. Raise --mixing.seconds, or lower --mixing.mean_gap.")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        queries = [
            query for own in tqdm(pool.map(make, range(count)), "Mixing", count, unit="recording") for query in own
        ]
    write_annotations(run.path(ANNOTATIONS), queries)
    return {"recordings": count, "queries": len(queries)}
