import io
import math
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from earwitness.data.audio import Clip, excerpt, measure, stream
from earwitness.errors import UserError
from tests.sounds import encoded, noise

FAULTS = Path(__file__).parents[2] / "data/faults"
RATE = 48000
TIME = np.arange(round(4.3 * RATE)) / RATE
CHIRP = (0.4 * np.sin(2 * np.pi * (200 + 300 * TIME) * TIME)).astype(np.float32)


def written(waveform, kind, subtype=None, rate=RATE, endian=None):
    file = io.BytesIO()
    soundfile.write(file, waveform.T, rate, subtype, endian, kind)
    return file.getvalue()


def named(content):
    file = io.BytesIO(content)
    file.name = "take"
    return file


WRITERS = {
    **{kind: lambda kind=kind: written(CHIRP, kind) for kind in ("WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST")},
    **{kind: lambda kind=kind: written(CHIRP, kind) for kind in ("FLAC", "OGG", "MP3")},
    "big-endian wav": lambda: written(CHIRP, "WAV", "PCM_24", endian="BIG"),
    "opus": lambda: encoded(CHIRP, "ogg", "libopus"),
    "m4a": lambda: encoded(CHIRP, "ipod", "aac"),
    "webm": lambda: encoded(CHIRP, "webm", "libopus"),
    "mp4 with a longer video": lambda: encoded(CHIRP, "mp4", "aac", video_seconds=6),
    "webm with a longer video": lambda: encoded(CHIRP, "webm", "libopus", video_seconds=6),
    "wavpack": lambda: encoded(CHIRP, "wv", "wavpack"),
    "piped flac": lambda: encoded(CHIRP, "flac", "flac", piped=True),
}
PIPED = {
    "piped wav": lambda: encoded(CHIRP, "wav", "pcm_s16le", piped=True),
    "piped webm": lambda: encoded(CHIRP, "webm", "libopus", piped=True),
    "wav piped by SoX": lambda: (wav := written(CHIRP, "WAV"))[:40] + (0x7FFFF000).to_bytes(4, "little") + wav[44:],
    "wav with a length of 0": lambda: (wav := written(CHIRP, "WAV"))[:40] + bytes(4) + wav[44:],
}


@cache
def content(kind):
    return (WRITERS | PIPED)[kind]()


@cache
def whole(kind):
    return excerpt(named(content(kind)), RATE)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("kind", WRITERS | PIPED)
def test_each_format_gives_its_sound_at_its_true_length_and_time(kind):
    assert measure(named(content(kind))) == (len(CHIRP), RATE)
    assert (whole(kind) - CHIRP).std() < 0.02


@pytest.mark.parametrize(
    ("name", "seconds"), [("vbr_no_header.mp3", 6), ("vbr_quiet_start.mp3", 3), ("piped.flac", 1), ("gsm.wav", 2)]
)
def test_a_length_comes_from_the_audio_and_not_from_an_estimate(name, seconds):
    clip = Clip.probe(str(FAULTS / name))
    assert clip.seconds == pytest.approx(seconds, abs=0.07 * name.endswith("mp3"))  # An encoder's delay stays in.
    assert clip.load()[-4000:].std() > 0.01


@pytest.mark.parametrize("frames", [100, 700, 5000, 12345])
def test_vorbis_that_fits_one_page_ends_where_the_page_says(frames):
    file = written(noise(frames / 16000, 16000), "OGG", rate=16000)
    np.testing.assert_allclose(excerpt(named(file), 16000), soundfile.read(io.BytesIO(file))[0], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "subtype", "rate", "channels"),
    [
        ("WAV", "PCM_U8", 8000, 1),
        ("WAV", "PCM_16", 16000, 1),
        ("WAV", "PCM_16", 44100, 2),
        ("WAVEX", "PCM_24", 48000, 12),
        ("WAV", "PCM_32", 22050, 1),
        ("WAV", "DOUBLE", 16000, 2),
        ("WAV", "ULAW", 8000, 1),
        ("FLAC", "PCM_24", 96000, 2),
        ("FLAC", "PCM_16", 44100, 8),
    ],
)
def test_lossless_files_give_libsndfiles_samples(tmp_path, kind, subtype, rate, channels):
    path = tmp_path / "a"
    path.write_bytes(written(np.stack([noise(2.01, rate, n) for n in range(channels)]), kind, subtype, rate))
    mono = soundfile.read(path, dtype="float32", always_2d=True)[0].mean(axis=1)
    expected, clip = soxr.resample(mono, rate, 16000) if rate != 16000 else mono, Clip.probe(str(path))
    assert clip.samples == math.ceil(len(mono) * 16000 / rate)
    np.testing.assert_allclose(clip.load()[: len(expected)], expected, rtol=0, atol=1e-7 * (channels > 2))


def test_a_clip_loads_at_the_consumers_rate_with_its_high_bands(tmp_path):
    (tmp_path / "a").write_bytes(written(0.5 * np.sin(2 * np.pi * 12000 * TIME), "FLAC"))
    waveform = Clip.probe(str(tmp_path / "a")).cropped(1).load(48000)
    assert (len(waveform), np.abs(np.fft.rfft(waveform)).argmax()) == (48000, 12000)


@pytest.mark.parametrize("kind", ["WAV", "big-endian wav", "piped flac", "OGG", "opus", "MP3", "m4a", "webm"])
@pytest.mark.parametrize(("first", "frames"), [(1, 10), (RATE, RATE), (3 * RATE + 77, 999), (4 * RATE + 1, RATE)])
def test_an_excerpt_is_that_part_of_the_whole(kind, first, frames):
    part = excerpt(named(content(kind)), RATE, first / RATE, frames / RATE)
    np.testing.assert_allclose(part, whole(kind)[first : first + frames], atol=1e-4)


@given(st.sampled_from(list(WRITERS)), st.floats(0.01, 0.95))
def test_a_file_that_is_cut_anywhere_is_refused(kind, share):
    with pytest.raises(UserError, match="take"):
        measure(named(content(kind)[: round(share * len(content(kind)))]))


@pytest.mark.parametrize("kind", WRITERS)
def test_half_a_file_is_refused_when_it_is_loaded_too(kind):
    with pytest.raises(UserError, match="cut short"):
        excerpt(named(content(kind)[: len(content(kind)) // 2]), 16000)


def test_a_cut_mp3_is_refused_with_or_without_a_header():
    with pytest.raises(UserError, match=r"cut_short\.mp3 is cut short"):
        Clip.probe(str(FAULTS / "cut_short.mp3"))
    with pytest.raises(UserError, match="cut short"):
        measure(named((FAULTS / "vbr_no_header.mp3").read_bytes()[:5000]))


@given(st.sampled_from(["FLAC", "piped flac", "OGG", "opus"]), st.floats(0, 0.999))
def test_one_wrong_byte_in_a_checksummed_format_is_refused_or_changes_nothing(kind, share):
    damaged = bytearray(content(kind))
    damaged[200 + round(share * (len(damaged) - 200))] ^= 0x55
    try:
        waveform = excerpt(named(damaged), RATE)
    except UserError:
        return
    np.testing.assert_array_equal(waveform, whole(kind))


def test_ogg_pages_must_all_be_there_and_of_one_file():
    pages = content("opus").split(b"OggS")
    for kept in (pages[:-1], pages[:3] + pages[4:], pages[:4] + pages[5:], pages + pages[1:]):
        with pytest.raises(UserError, match="take"):
            measure(named(b"OggS".join(kept)))


@pytest.mark.parametrize("kind", ["MP3", "FLAC", "OGG", "WAV"])
@pytest.mark.parametrize("trailer", [b"TAG" + b"\xe9" * 125, b"APETAGEX" + bytes(range(256)), bytes(300)], ids=len)
def test_tags_and_padding_after_the_audio_are_no_damage(kind, trailer):
    np.testing.assert_array_equal(excerpt(named(content(kind) + trailer), RATE), whole(kind))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "not numbers"), (np.inf, "not numbers"), (16384, "as large")])
def test_floats_that_are_no_sound_are_refused(value, message):
    waveform = 4 * CHIRP
    assert excerpt(named(written(waveform, "WAV", "FLOAT")), RATE).tolist() == waveform.tolist()
    waveform[2 * RATE] = value
    with pytest.raises(UserError, match=message):
        measure(named(written(waveform, "WAV", "FLOAT")))


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (1, -1, 1, -1), (1, -1, 0)])
def test_channels_in_opposite_phase_keep_their_sound(gains):
    file = written(np.outer(gains, CHIRP), "WAV", "FLOAT")
    np.testing.assert_allclose(np.concatenate(list(stream(named(file), RATE))), np.abs(gains).mean() * CHIRP, atol=1e-6)


@given(st.integers(0, 4 * 8000 + 9), st.integers(1, 16000))
def test_every_excerpt_is_mixed_as_the_whole_is_where_the_phase_changes(first, frames):
    left = noise(4.002, 8000)
    file = written(np.stack([left, np.where(np.arange(len(left)) < 16000, left, -left)]), "WAV", "FLOAT", 8000)
    assert excerpt(named(file), 8000, first / 8000, frames / 8000).tolist() == left[first : first + frames].tolist()


@pytest.mark.parametrize(
    "playlist",
    ["ffconcat version 1.0\nfile a.wav\n", "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\na.mp3\n#EXT-X-ENDLIST\n"],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    for name, text in (("a.wav", content("WAV")), ("a.mp3", content("MP3")), ("list.m3u8", playlist.encode())):
        Path(name).write_bytes(text)
    with pytest.raises(UserError, match="format that is not read"):
        Clip.probe("list.m3u8")
