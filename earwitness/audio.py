"""The one audio loader: any file that libsndfile reads becomes mono float32 at 16 kHz."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import soundfile
import soxr

from earwitness import storage
from earwitness.errors import UserError

SAMPLE_RATE = 16_000
SHORTEST = SAMPLE_RATE // 10
"""Shorter clips are padded with silence to this many samples, which every encoder turns into a token."""


@dataclass(frozen=True, slots=True)
class Clip:
    """The first `samples` samples of a file. Clips travel between processes; waveforms do not."""

    path: str
    samples: int
    silent: bool = False
    modified: float = 0
    """When a local file was last written, so that no cache outlives an edit."""

    @classmethod
    def probe(cls, path: str) -> "Clip":
        """Measure a file and read its end, where a broken download shows, without decoding the rest."""
        with _open(path) as sound:
            if not sound.frames:
                raise UserError(f"{path} holds no audio. Replace the file.")
            sound.seek(sound.frames - 1)
            if sound.format != "MP3" and not len(sound.read(1)):  # An MP3's length can be an estimate.
                raise UserError(f"{path} is cut short. Replace the file.")
            samples = max(SHORTEST, math.ceil(sound.frames * SAMPLE_RATE / sound.samplerate))
        return cls(path, samples, modified=0 if storage.is_remote(path) else os.path.getmtime(storage.absolute(path)))

    @property
    def seconds(self) -> float:
        return self.samples / SAMPLE_RATE

    def cropped(self, seconds: float) -> "Clip":
        return replace(self, samples=min(self.samples, max(SHORTEST, round(seconds * SAMPLE_RATE))))

    def silenced(self) -> "Clip":
        """Zeros of the same length. It has no path, so that silences of one length are one clip."""
        return Clip("", self.samples, silent=True)

    def load(self) -> np.ndarray:
        """Exactly `samples` samples, so that a prompt's placeholders always equal the encoder's rows."""
        waveform = np.zeros(self.samples, np.float32)
        if self.silent:
            return waveform
        with _open(self.path) as sound:
            rate = sound.samplerate
            frames = min(sound.frames, math.ceil(self.seconds * rate))
            mono = sound.read(frames, dtype="float32", always_2d=True).mean(axis=1)
        if not np.isfinite(mono).all():
            raise UserError(f"{self.path} holds samples that are not numbers. Export the file again.")
        if rate != SAMPLE_RATE:
            mono = soxr.resample(mono, rate, SAMPLE_RATE)
        waveform[: len(mono)] = mono[: self.samples]
        return waveform


@contextmanager
def _open(location: str) -> Iterator[soundfile.SoundFile]:
    system, path = storage.locate(location)
    try:
        with system.open(path) as file:
            # libsndfile reads a descriptor itself, but a remote file only through Python callbacks.
            source = file if storage.is_remote(location) else file.fileno()
            with soundfile.SoundFile(source, closefd=False) as sound:
                yield sound
    except OSError as error:
        raise UserError(
            f"cannot open {location}: {error.strerror or 'not found'}. Fix the path, or set --audio-root."
        ) from error
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"cannot decode {location}: {error.error_string} Give WAV, FLAC, MP3, Ogg or Opus; "
            "install FFmpeg to convert others, as in `ffmpeg -i clip.m4a clip.flac`."
        ) from error
