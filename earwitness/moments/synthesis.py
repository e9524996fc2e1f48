"""Recordings for pre-training, mixed from captioned clips and backgrounds as Clotho-Moment is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from earwitness.errors import require
from earwitness.moments.annotations import Query

Load = Callable[[str], np.ndarray]


@dataclass(frozen=True)
class Mixing:
    """How clips are mixed into backgrounds. The defaults are Clotho-Moment's."""

    seconds: float = 60.0
    """The length of each recording, in seconds."""
    mean_gap: float = 30.0
    """The mean of the exponential wait before each clip, in seconds."""
    rate: int = 32_000
    """The sample rate of the recordings, in Hz."""
    clip_db: tuple[float, float] = (-5.0, 5.0)
    """The range of a clip's peak in dB, relative to the background's RMS before its gain."""
    background_db: tuple[float, float] = (-25.0, -15.0)
    """The range of the background's gain, in dB."""

    def __post_init__(self) -> None:
        require(1 <= self.seconds <= 3600 and self.mean_gap > 0, "mixing.seconds must be 1 to 3600, mean_gap above 0.")
        require(8000 <= self.rate <= 96_000, "mixing.rate must be from 8000 to 96000.")


def trim(clip: np.ndarray, rate: int) -> np.ndarray:
    """From the first to the last whole second that is within 5 dB of the clip's mean power, or louder."""
    power = np.square(clip[: len(clip) // rate * rate]).reshape(-1, rate).mean(axis=1)
    loud = np.flatnonzero(power > np.square(clip).mean() * 10**-0.5)
    return clip[loud[0] * rate : (loud[-1] + 1) * rate] if len(loud) else clip


def mix(
    name: str,
    background: np.ndarray,
    captions: Mapping[str, Sequence[str]],
    load: Load,
    settings: Mixing,
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[Query]]:
    """One recording and its queries, of which there may be none. `load` gives a trimmed clip by its name."""
    rate, samples = settings.rate, round(settings.seconds * settings.rate)
    start = rng.integers(max(1, len(background) - samples + 1))
    piece = np.resize(background[start : start + samples], samples)
    level = max(float(np.sqrt(np.square(piece).mean())), 1e-4)  # Over silence, the clips must still be heard.
    mixture = piece * 10 ** (rng.uniform(*settings.background_db) / 20)
    queries: dict[tuple[str, ...], Query] = {}
    names, position = list(captions), 0
    for index in rng.permutation(len(names)):
        position += round(rng.exponential(settings.mean_gap) * rate)
        if position >= samples or position + len(clip := load(names[index])) > samples:
            break
        mixture[position : position + len(clip)] += clip * (
            10 ** (rng.uniform(*settings.clip_db) / 20) * level / np.abs(clip).max()
        )
        begin = round(position / rate, 1)
        window, texts = (
            (begin, max(round((position + len(clip)) / rate, 1), round(begin + 0.1, 1))),
            tuple(captions[names[index]]),
        )
        # Clips with the same captions are windows of one query, or each would count against the other.
        query = queries.get(texts) or Query(
            f"{name}_{len(queries) + 1}", texts[rng.integers(len(texts))], name, settings.seconds, (), texts
        )
        queries[texts] = replace(query, windows=(*query.windows, window))
        position += len(clip)
    return mixture / max(np.abs(mixture).max(), 1e-9), list(queries.values())
