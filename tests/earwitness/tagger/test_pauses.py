"""The silence route, with Silero's real weights."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile

from earwitness.data.audio import Clip
from earwitness.tagger.catalog import Request
from earwitness.tagger.evidence import CAUTION, evidence
from earwitness.tagger.pauses import Pauses
from tests.helpers import CLIPS, ROOT, SHARED, ask, needs_shared

RATE = 16000
TONE = np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE) / 4


@pytest.fixture(scope="module")
def find(tmp_path_factory):
    analyzer = Pauses()

    def find(waveform):
        path = tmp_path_factory.mktemp("clip") / "clip.wav"
        soundfile.write(path, waveform, RATE, "FLOAT")
        return analyzer([Request(Clip.probe(str(path)))])[0]

    return find


def error_of_nearest_pause(finding, truth):
    return np.abs(np.ravel(finding["spans"])[1:-1].reshape(-1, 2) - truth).max(axis=1).min()


@needs_shared
@pytest.mark.parametrize("gain", [1, 0.01])
def test_a_pause_that_holds_rumble_and_a_breath_is_found(find, gain):
    waveform, _ = soundfile.read(SHARED / "speech/1688/1688-142285-0001.flac")
    assert error_of_nearest_pause(find(gain * waveform), [8.3, 8.7]) <= 0.1


@needs_shared
@pytest.mark.parametrize("noise", [0, 0.1])
def test_pauses_put_into_real_speech_are_found_within_a_tenth_of_a_second(find, noise):
    """Each goes in at the loudest moment of the middle half, so that no natural pause touches it."""
    rng = np.random.default_rng(0)
    for path in sorted(SHARED.glob("speech/*/*.flac"))[2::5]:
        waveform, _ = soundfile.read(path)
        quarter, length = len(waveform) // 4, round(rng.uniform(0.3, 2) * RATE)
        cut = quarter + np.convolve(waveform[quarter : 3 * quarter] ** 2, np.ones(1600), "same").argmax()
        paused = np.insert(waveform, cut, np.zeros(length))
        finding = find(paused + rng.normal(0, noise * waveform.std(), len(paused)))
        assert error_of_nearest_pause(finding, np.array([cut, cut + length]) / RATE) <= 0.1


def test_a_beep_does_not_end_a_pause(find):
    voice, gap = CLIPS[0].load()[RATE // 10 : RATE + RATE // 10], np.zeros(RATE)
    finding = find(np.concatenate([gap, voice, gap, TONE, gap, voice, gap]))
    assert "Pauses: 1." in evidence("silence", ask(), finding)


@pytest.mark.parametrize(
    ("waveform", "wanted"),
    [
        (0 * TONE, "Of 1.00 s, 0.00 s hold sound.\nQuiet gaps between sounds: 0."),
        (
            np.random.default_rng(0).normal(0, 0.1, RATE),
            "Of 1.00 s, 1.00 s hold sound, from 0.00 s to 1.00 s.\nQuiet gaps between sounds: 0.",
        ),
        (
            np.concatenate([TONE, 0 * TONE, TONE]),
            "Of 3.00 s, 2.03 s hold sound, from 0.00 s to 3.00 s.\nQuiet gaps between sounds: 1. 1.02-1.99 s",
        ),
    ],
    ids=["zeros", "hiss", "beeps"],
)
def test_other_sound_is_not_called_speech(find, waveform, wanted):
    assert evidence("silence", ask(), find(waveform)) == f"{CAUTION}\nNo speech was found. {wanted}"


def test_the_detector_leaves_torch_its_threads():
    """In a new process, since only the first import of silero_vad takes them."""
    program = "from earwitness.tagger.speech import *; torch.set_num_threads(3); SpeechDetector()"
    printed = subprocess.check_output([sys.executable, "-c", f"{program}; print(torch.get_num_threads())"], cwd=ROOT)
    assert int(printed) == 3
