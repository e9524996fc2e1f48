"""Audio that is in memory. It is written as a file, so that it is mixed and resampled exactly as files are."""

from pathlib import Path
from typing import Any

import numpy as np

from earwitness.errors import require

MOST_CHANNELS = 8
LOUDEST = 16.0
"""Floats may overshoot full scale, which is 1. Far beyond that they are integers that were never scaled."""


def write_array(path: Path, audio: Any, rate: float | None) -> str:
    """`audio` is an array or a tensor of [frames], [frames, channels] or [channels, frames]."""
    import soundfile

    require(
        rate is not None and rate >= 1000 and rate % 1 == 0,
        f"sampling_rate is {rate}. With an array, give its rate in Hz, such as sampling_rate=16000.",
    )
    soundfile.write(path, _by_frame(_scaled(_as_numpy(audio))), int(rate or 0), "FLOAT", format="WAV")
    return str(path)


def _as_numpy(audio: Any) -> np.ndarray:
    if hasattr(audio, "detach"):
        audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)  # NumPy has no bfloat16.
    require(
        isinstance(audio, np.ndarray),
        f"A clip is of type {type(audio).__name__}. Give a path, a URI, a NumPy array or a tensor.",
    )
    return audio


def _scaled(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.int16:
        return samples.astype(np.float32) / 2**15
    require(
        samples.dtype.kind == "f",
        f"The array is of {samples.dtype}, whose full scale is unknown. Give int16, or floats from -1 to 1.",
    )
    require(np.isfinite(samples).all(), "The array holds NaN or infinity. Give finite samples.")
    peak = np.abs(samples).max(initial=0)
    require(peak <= LOUDEST, f"The array reaches {peak:g}. Scale floats to lie from -1 to 1, or give int16.")
    return samples.astype(np.float32)


def _by_frame(samples: np.ndarray) -> np.ndarray:
    grid = samples[:, None] if samples.ndim == 1 else samples
    require(
        grid.ndim == 2 and 1 <= min(grid.shape) <= MOST_CHANNELS < max(grid.shape),
        f"An array of shape {samples.shape} is no clip. Give [frames], [frames, channels] or [channels, frames], "
        f"with at most {MOST_CHANNELS} channels, and several clips as a list.",
    )
    return grid if len(grid) > MOST_CHANNELS else grid.T
