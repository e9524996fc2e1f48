"""The one audio loader: any file that libsndfile reads becomes mono float32 at the rate asked for."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from earwitness import digests, storage
from earwitness.errors import UserError, require

if TYPE_CHECKING:  # A learner's arithmetic needs clips, and must run with torch, transformers and PEFT alone.
    import soundfile

SAMPLE_RATE = 16_000
SHORTEST = SAMPLE_RATE // 10
"""Shorter clips are padded with silence to this many samples, which every encoder turns into a token."""
BLOCK_SAMPLES = 1 << 21
LONGEST_HOURS, LOWEST_RATE = 100, 1000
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

Source = str | BinaryIO
"""A path, a URI, or an open file with a `name`."""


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
        frames, rate = measure(path)
        return cls(path, max(SHORTEST, math.ceil(frames * SAMPLE_RATE / rate)), digest=digests.of_file(path))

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
            heard = excerpt(self.path, rate, 0, self.seconds)[: len(waveform)]
            waveform[: len(heard)] = heard
        return waveform


def measure(source: Source) -> tuple[int, int]:
    """Frames and rate. This reads the file's end, where a broken download shows, without decoding the rest."""
    with _open(source) as sound:
        sound.seek(sound.frames - 1)
        # An MP3's length can be an estimate.
        require(sound.format == "MP3" or len(sound.read(1)), f"{_name(source)} is cut short. Replace the file.")
        return sound.frames, sound.samplerate


def stream(source: Source, rate: int, start: float = 0, seconds: float = math.inf) -> Iterator[np.ndarray]:
    """Blocks of a file, so that memory does not grow with its length."""
    import soxr

    with _open(source) as sound:
        resampler = soxr.ResampleStream(sound.samplerate, rate, 1) if sound.samplerate != rate else None
        first = min(round(start * sound.samplerate), sound.frames - 1)
        left = math.ceil(min(sound.frames - first, seconds * sound.samplerate))
        if first:
            sound.seek(first)
        while left:
            block = sound.read(min(left, BLOCK_SAMPLES // sound.channels), dtype="float32", always_2d=True).mean(axis=1)
            require(np.isfinite(block).all(), f"{_name(source)} holds samples that are not numbers. Export it again.")
            left = left - len(block) if len(block) else 0
            yield resampler.resample_chunk(block, last=not left) if resampler else block


def excerpt(source: Source, rate: int, start: float = 0, seconds: float = math.inf) -> np.ndarray:
    return np.concatenate(list(stream(source, rate, start, seconds)))


def encode(waveform: np.ndarray, rate: int, kind: str) -> bytes:
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, waveform.clip(-1, 1), rate, format=kind)
    return file.getvalue()


def _name(source: Source) -> str:
    return source if isinstance(source, str) else source.name


@contextmanager
def _open(source: Source) -> Iterator["soundfile.SoundFile"]:
    import soundfile

    try:
        with ExitStack() as stack:
            file = source
            if isinstance(source, str):
                system, path = storage.locate(source)
                opened = stack.enter_context(system.open(path))
                # libsndfile reads a descriptor itself, but a remote file only through Python callbacks.
                file = opened if storage.is_remote(source) else opened.fileno()
            sound = stack.enter_context(soundfile.SoundFile(file, closefd=False))
            require(sound.frames, f"{_name(source)} holds no audio. Replace the file.")
            require(
                sound.samplerate >= LOWEST_RATE and sound.frames <= LONGEST_HOURS * 3600 * sound.samplerate,
                f"{_name(source)} lasts {sound.frames / sound.samplerate / 3600:.3g} hours at {sound.samplerate} Hz. "
                f"Give at most {LONGEST_HOURS} hours, at {LOWEST_RATE} Hz or more.",
            )
            yield sound
    except OSError as error:
        raise UserError(f"cannot open {_name(source)}: {error.strerror or 'not found'}. Fix the path.") from error
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"cannot decode {_name(source)}: {error.error_string} Give WAV, FLAC, MP3, Ogg or Opus; "
            "install FFmpeg to convert others, as in `ffmpeg -i clip.m4a clip.flac`."
        ) from error
