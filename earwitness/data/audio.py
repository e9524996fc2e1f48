"""The one audio loader: any file that the decoder reads becomes mono float32 at the rate asked for.

The audio libraries are imported where they are used, since a learner's arithmetic needs clips and must run with
torch, transformers and PEFT alone.
"""

import io
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from earwitness.data.audio_check import check, count_frames
from earwitness.data.storage import Source, Stored
from earwitness.errors import UserError

SAMPLE_RATE = 16_000
SHORTEST = SAMPLE_RATE // 10
"""Shorter clips are padded with silence to this many samples, which every encoder turns into a token."""
CANCELLED = 0.25
"""Channels cancel when their sum has less than this share of the power that unrelated channels would give."""
AUDIO_SUFFIXES = (
    *(
        ".wav",
        ".wave",
        ".w64",
        ".rf64",
        ".bwf",
        ".aif",
        ".aiff",
        ".aifc",
        ".au",
        ".snd",
        ".caf",
        ".sph",
        ".flac",
        ".wv",
    ),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".aac", ".m4a", ".m4b", ".mp4", ".mov", ".3gp", ".webm", ".mka", ".mkv"),
)
"""What a search of a folder takes for audio. A file that is named is decoded by its content, whatever its suffix."""


@dataclass(frozen=True, slots=True)
class Clip:
    """The first `samples` samples of a file, at 16 kHz. Clips travel between processes; waveforms do not."""

    path: str
    samples: int
    silent: bool = False
    digest: str = ""
    """Of the file's content, so that no result outlives an edit. Silence has none."""

    @classmethod
    def probe(cls, path: str) -> "Clip":
        """For many files, `probe_clips` is quicker."""
        if isinstance(clip := probe_clips([path])[path], UserError):
            raise clip
        return clip

    @property
    def seconds(self) -> float:
        return self.samples / SAMPLE_RATE

    def cropped(self, seconds: float) -> "Clip":
        return replace(self, samples=min(self.samples, max(SHORTEST, round(seconds * SAMPLE_RATE))))

    def silenced(self) -> "Clip":
        """Zeros of the same length. It has no path, so that silences of one length are one clip."""
        return Clip("", self.samples, silent=True)

    def load(self, rate: int = SAMPLE_RATE) -> np.ndarray:
        """Exactly `seconds` of audio, so that a prompt's placeholders always equal the encoder's rows."""
        waveform = np.zeros(math.ceil(self.samples * rate / SAMPLE_RATE), np.float32)
        if not self.silent:
            decoded = excerpt(self.path, rate, 0, self.seconds)[: len(waveform)]
            waveform[: len(decoded)] = decoded
        return waveform


def probe_clips(paths: Iterable[str]) -> dict[str, Clip | UserError]:
    """Each file as a clip, or what is wrong with it."""
    distinct = list(dict.fromkeys(paths))
    return {
        path: found
        if isinstance(found, UserError)
        else Clip(path, max(SHORTEST, math.ceil(found.frames * SAMPLE_RATE / found.rate)), digest=found.digest)
        for path, found in zip(distinct, check(distinct), strict=True)
    }


def measure(source: Source) -> tuple[int, int]:
    """Frames and rate, from decoding the whole file unless an earlier job has."""
    if not isinstance(source, Stored):
        return count_frames(source)
    if isinstance(found := check([source])[0], UserError):
        raise found
    return found.frames, found.rate


def stream(source: Source, rate: int, start: float = 0, seconds: float = math.inf) -> Iterator[np.ndarray]:
    """Blocks of a file, so that memory does not grow with its length."""
    import soxr

    from earwitness.data.decoder import decoding

    with decoding(source) as decoder:
        first = round(start * decoder.rate)
        # Each second of the file is mixed as a whole, so that every excerpt of it has the same samples.
        second = max(0, first // decoder.rate - 1)
        blocks = _mixed(decoder.seconds(second), decoder.rate)
        blocks = _sliced(blocks, first - second * decoder.rate, seconds * decoder.rate)
        if decoder.rate == rate:
            yield from blocks
        else:
            resampler = soxr.ResampleStream(decoder.rate, rate, 1)
            yield from filter(len, map(resampler.resample_chunk, blocks))
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def excerpt(source: Source, rate: int, start: float = 0, seconds: float = math.inf) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.float32), *stream(source, rate, start, seconds)])


def encode(waveform: np.ndarray, rate: int, kind: str) -> bytes:
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, waveform.clip(-1, 1), rate, format=kind)
    return file.getvalue()


def _mixed(seconds: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """The mean of each [channel, frame] block, after inverting any channels that would cancel the others."""
    signs = None
    for block in seconds:
        if len(block) == 1:
            yield block[0]
            continue
        if signs is None or block.shape[1] > rate // 4:  # A file's last few frames are too few to judge by.
            signs = _polarities(block)
        yield (block * signs[:, None]).mean(axis=0)


def _polarities(block: np.ndarray) -> np.ndarray:
    centred = block - block.mean(axis=1, keepdims=True)
    covariance = np.einsum("af,bf->ab", centred, centred)
    cancels = covariance.sum() < CANCELLED * covariance.trace()
    opposed = cancels & (covariance[covariance.diagonal().argmax()] < 0)
    return np.where(opposed == opposed[0], 1, -1).astype(np.float32)


def _sliced(blocks: Iterable[np.ndarray], skip: int, frames: float) -> Iterator[np.ndarray]:
    for block in blocks:
        kept = block[skip : skip + math.ceil(min(frames, len(block)))]
        skip, frames = max(0, skip - len(block)), frames - len(kept)
        if len(kept):
            yield kept
        if frames <= 0:
            return
