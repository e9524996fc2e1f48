"""How loud a clip is from moment to moment."""

import librosa
import numpy as np

from earwitness.data.audio import SAMPLE_RATE

HOP = 160
FRAME_SECONDS = HOP / SAMPLE_RATE


def levels(waveform: np.ndarray) -> np.ndarray:
    """Decibels below full scale, every 10 ms."""
    rms = librosa.feature.rms(y=waveform - waveform.mean(), frame_length=400, hop_length=HOP)[0]
    return 20 * np.log10(np.maximum(rms, 1e-6))
