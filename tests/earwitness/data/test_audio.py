import numpy as np
import pytest
import soundfile

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from tests.helpers import write_noise


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_U8", 8000, 1),
        ("-café [1] *.wav", "PCM_24", 44100, 2),
        ("a.wav", "PCM_32", 96000, 6),
        ("a.wav", "FLOAT", 16000, 1),
        ("a.flac", "PCM_16", 22050, 2),
        ("a.mp3", "MPEG_LAYER_III", 44100, 2),
        ("a.ogg", "VORBIS", 32000, 1),
        ("a.ogg", "OPUS", 48000, 2),
    ],
)
def test_any_format_gives_the_same_tone(tmp_path, name, subtype, rate, channels):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)
    soundfile.write(tmp_path / name, np.tile(tone[:, None], channels), rate, subtype)
    waveform = Clip.probe(str(tmp_path / name)).load()
    assert (waveform.shape, waveform.dtype) == ((16000,), np.float32)
    assert np.abs(np.fft.rfft(waveform)).argmax() == 440
    assert waveform.std() == pytest.approx(tone.std(), rel=0.1)


def test_a_few_milliseconds_are_padded_and_silence_keeps_the_length(tmp_path):
    clip = Clip.probe(write_noise(tmp_path / "a.wav", seconds=0.003))
    assert clip.load()[:48].all()
    assert not clip.load()[48:].any()
    assert clip.silenced().load().tolist() == [0] * clip.samples


@pytest.mark.parametrize("name", ["a.flac", "a.m4a", "empty.wav"])
def test_a_broken_file_is_refused_by_name(tmp_path, name):
    whole = tmp_path / "whole.flac"
    write_noise(whole, seconds=3)
    write_noise(tmp_path / "empty.wav", seconds=0)
    (tmp_path / "a.flac").write_bytes(whole.read_bytes()[:20_000])
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(100))
    with pytest.raises(UserError, match=name):
        Clip.probe(str(tmp_path / name))
