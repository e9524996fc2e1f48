import argparse
import os
import tarfile

import h5py
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.moments.annotations import Query
from earwitness.moments.dataset import survey, training_items
from earwitness.moments.encoders import Encoder
from earwitness.moments.encoders.base import AudioEncoder
from earwitness.moments.features import FeatureFolder, open_features
from earwitness.moments.recordings import AudioIndex
from earwitness.moments.synthesis import Mixing, mix, trim
from tests.analyzer_models import write_clap
from tests.helpers import write_noise
from tests.moments import name_features, write_text_model

NOISE = np.random.default_rng(0).normal(0, 0.1, 48000 * 5).astype(np.float32)


def rows_of(encoder, waveform, pieces=1):
    return np.concatenate(list(encoder.rows(np.array_split(waveform, pieces))))


class Clock(AudioEncoder):
    """Frames as M2D's of 2025 fall, each holding its first sample."""

    rate, chunk, context, chunks_at_once = 100, 1001, 3, 2

    def frames(self, chunks):
        starts = [np.arange(0, min(len(chunk) - 6, 992), 16) for chunk in chunks]
        return [(own, torch.tensor(chunk[own + 3])[:, None]) for own, chunk in zip(starts, chunks, strict=True)]


@given(st.integers(1, 30_000), st.integers(1, 7), st.sampled_from([0.25, 1, 2]))
def test_frames_are_pooled_by_their_own_times_however_the_audio_arrives(samples, pieces, row_seconds):
    clock, times = Clock(Encoder("", "", None, row_seconds), "cpu"), np.arange(samples, dtype=np.float32) / 100
    starts = np.array([n for n in range(samples) if n % 1001 % 16 == 0 and n % 1001 < 992])
    index = starts // round(100 * row_seconds)
    wanted = [times[starts[index == row]].mean() for row in range(index.max() + 1)]
    np.testing.assert_allclose(rows_of(clock, times, pieces)[:, 0], wanted, rtol=1e-3)
    assert clock.seconds == samples / 100


def m2d_weights(steps, width=64):
    """timm's names."""
    shapes = {
        "cls_token": (1, 1, width),
        "pos_embed": (1, 1 + 5 * steps, width),
        "patch_embed.proj.weight": (width, 1, 16, 16),
    }
    layers = {
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "mlp.fc1": (4 * width, width),
        "mlp.fc2": (width, 4 * width),
    }
    layers = {f"blocks.0.{name}": shape for name, shape in (layers | {"norm1": (width,), "norm2": (width,)}).items()}
    for name, shape in (layers | {"norm": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    torch.manual_seed(0)
    return {name: torch.randn(shape) / 8 for name, shape in (shapes | {"patch_embed.proj.bias": (width,)}).items()}


def plain_m2d(w, mel):
    def linear(x, name):
        return x @ w[f"{name}.weight"].flatten(1).T + w[f"{name}.bias"]

    def norm(x, name):
        return torch.nn.functional.layer_norm(x, (64,), w[f"{name}.weight"], w[f"{name}.bias"], 1e-6)

    steps, most = mel.shape[1] // 16, (w["pos_embed"].shape[1] - 1) // 5
    places = [(band, step) for band in range(5) for step in range(steps)]
    patches = torch.stack([mel[16 * b : 16 * b + 16, 16 * s : 16 * s + 16].flatten() for b, s in places])
    x = (
        torch.cat([w["cls_token"][0], linear(patches, "patch_embed.proj")])
        + w["pos_embed"][0, [0] + [1 + b * most + s for b, s in places]]
    )
    query, key, value = linear(norm(x, "blocks.0.norm1"), "blocks.0.attn.qkv").chunk(3, dim=1)
    x = x + linear((query @ key.T / 8).softmax(dim=1) @ value, "blocks.0.attn.proj")
    x = x + linear(torch.nn.functional.gelu(linear(norm(x, "blocks.0.norm2"), "blocks.0.mlp.fc1")), "blocks.0.mlp.fc2")
    return torch.cat(norm(x, "norm")[1:].split(steps), dim=1)


@pytest.mark.parametrize(("steps", "frames"), [(38, 608), (62, 1001)])
def test_m2d_checkpoints_of_both_years(tmp_path, steps, frames):
    import librosa

    weights, bert, waveform = m2d_weights(steps), write_text_model(tmp_path / "bert", "Bert"), NOISE[:200_000]
    stored, (mean, std) = {"model": weights, "args": argparse.Namespace(epochs=3)}, (-7.1, 4.2)
    if steps == 62:
        text = {
            f"text_encoder.text_encoder.{n}": 2 * t
            for n, t in transformers.AutoModel.from_pretrained(bert).state_dict().items()
        }
        mean, std = weights["norm_stats"] = torch.tensor([-6.0, 3.0])
        stored = {"model": {f"backbone.{name}": tensor for name, tensor in weights.items()} | text}
    torch.save(stored, tmp_path / "m2d.pth")
    encoder = Encoder("m2d-clap", str(tmp_path / "m2d.pth"), bert, 1.0)
    power = librosa.feature.melspectrogram(
        y=waveform, sr=16000, n_fft=400, hop_length=160, n_mels=80, fmin=50, fmax=8000
    )
    chunks = ((torch.tensor(power[:, :1250] + 1.1920929e-7).log() - mean) / std).split(frames, dim=1)
    encoded = [
        plain_m2d(weights, torch.nn.functional.pad(c, (0, -c.shape[1] % 16 * (c.shape[1] < frames)))) for c in chunks
    ]
    seconds = np.concatenate([(i * frames + 16 * np.arange(len(own))) // 100 for i, own in enumerate(encoded)])
    wanted = [torch.cat(encoded)[seconds == second].mean(dim=0) for second in range(13)]
    np.testing.assert_allclose(rows_of(encoder.audio("cpu"), waveform, 3), wanted, atol=2e-3)
    own, base = (e.text("cpu")(["a dog"])[0] for e in (encoder, Encoder("whisper", "", bert, 1.0)))
    assert np.array_equal(own, base) == (steps == 38)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_checkpoint_or_feature_file_runs_code(tmp_path):
    trap = Trap(str(tmp_path / "sprung"))
    torch.save({"model": trap}, tmp_path / "m2d.pth")
    np.save(tmp_path / "v.npy", np.array([trap]))
    with pytest.raises(UserError, match="more than weights"):
        Encoder("m2d-clap", str(tmp_path / "m2d.pth"), None, 1.0).audio("cpu")
    with pytest.raises(UserError, match="cannot read"):
        open_features([str(tmp_path)], 1).track(Query(1, "x", "v"))
    assert not os.path.exists(trap.path)


def test_clap_slides_by_one_row_and_its_texts_ignore_their_batch(tmp_path):
    encoder = Encoder("clap", write_clap(tmp_path), None, 1.0)
    audio, text = encoder.audio("cpu"), encoder.text("cpu")
    rows = rows_of(audio, NOISE[:-100], 4)
    assert rows.shape == (5, 32)
    np.testing.assert_allclose(rows[2], audio.clap.audio([NOISE[72_000:168_000]])[0], atol=2e-3)
    np.testing.assert_allclose(text(["a dog", "heavy rain on a roof"])[0], text(["a dog"])[0], atol=5e-3)


def test_released_layouts(tmp_path):
    rows, query = np.arange(1, 23, dtype=np.float32).reshape(11, 2), Query("007", "x", "v.1", duration=10)
    for folder in ("clap", "clap_text", "i3d"):
        (tmp_path / folder).mkdir()
    np.savez(tmp_path / "clap/v.1.npz", features=rows)
    np.savez(tmp_path / "clap_text/qid007.npz", last_hidden_state=rows[:3])
    np.save(tmp_path / "i3d/v.1.npy", rows[:9, None, None])
    with h5py.File(tmp_path / "vgg.hdf5", "w") as plain, h5py.File(tmp_path / "c3d.h5", "w") as grouped:
        plain["v.1"] = grouped["v.1/c3d_features"] = rows
    clap = open_features([f"{tmp_path}/clap"], 1)
    assert (clap.track(query).rows.tolist(), clap.text(query, "x").shape) == (rows[:10].tolist(), (3, 2))
    for name in ("vgg.hdf5", "c3d.h5"):
        track = open_features([f"{tmp_path}/{name}"], None).track(query)
        assert (track.rows.tolist(), track.row_seconds) == (rows.tolist(), 10 / 11)
    joined = open_features([f"{tmp_path}/clap", f"{tmp_path}/i3d"], 1).track(query)
    np.testing.assert_allclose(np.linalg.norm(joined.rows, axis=1), [2**0.5] * 9, atol=1e-4)
    with pytest.raises(UserError, match="file_row_seconds"):
        survey("a.jsonl", [query], open_features([f"{tmp_path}/clap"], 0.5), reads_text=True)


def test_a_folder_keeps_one_encoder_ids_stay_inside_and_windows_are_clipped(tmp_path):
    folder = FeatureFolder.create(str(tmp_path / "f"), Encoder("clap", "a/b", None, 1.0))
    with pytest.raises(UserError, match="holds features of"):
        FeatureFolder.create(folder.folder, Encoder("clap", "a/b", None, 0.5))
    queries = [Query(1, "x", "../../up", 30, ((8, 12), (29, 4800))), Query(2, "y", "../../up", 30, ((31, 32),))]
    name_features(folder, queries).put_audio("../../up", np.ones((30, 2), np.float16), 30)
    assert (os.listdir(tmp_path), folder.recordings()) == (["f"], ["../../up"])
    items = training_items(survey("a.jsonl", queries, folder, reads_text=False), 20, 1)
    assert [(item.start, item.queries[0][1].tolist()) for item in items] == [(0, [[8, 12]]), (10, [[0, 2], [19, 20]])]


def test_recordings_are_found_in_folders_and_in_shards(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("deep/-a.b.wav", "deep/twice.wav", "twice.flac"):
        write_noise(tmp_path / name)
    with tarfile.open(tmp_path / "train-000.tar", "w") as shard:
        shard.add(tmp_path / "deep/-a.b.wav", "Venice_1_0_61_0.wav")
    index = AudioIndex([str(tmp_path)])
    np.testing.assert_equal(*(list(index.find(name).blocks(8000)) for name in ("-a.b", "Venice_1.0_61.0")))
    assert index.names == ["deep/-a.b.wav", "deep/twice.wav", "train-000.tar/Venice_1_0_61_0.wav", "twice.flac"]
    with pytest.raises(UserError, match="could be"):
        AudioIndex([f"{tmp_path}/deep", f"{tmp_path}/twice.flac"]).find("twice")
    with pytest.raises(UserError, match="no audio named"):
        AudioIndex([f"{tmp_path}/deep"]).find("../twice.flac")


def test_a_clip_is_trimmed_to_its_loud_whole_seconds():
    assert trim(np.repeat([0, 0.01, 1, 0, 1, 0.01], 10)[:-3], 10).tolist() == np.repeat([1, 0, 1], 10).tolist()


@given(st.integers(0, 999))
def test_windows_are_where_clips_were_mixed_in_at_clotho_moments_levels(seed):
    captions, rate = {"a": ("dog", "bark"), "b": ("rain",), "c": ("dog", "bark")}, 8000
    settings, rng = Mixing(20, 3, rate), np.random.default_rng(seed)
    waveform, queries = mix("r", np.full(999, 0.1), captions, lambda name: np.full(2 * rate, 0.5), settings, rng)
    active = np.zeros(20 * rate, bool)
    for query in queries:
        assert query.text in query.captions
        for start, end in query.windows:
            active[round(start * rate) : round(end * rate)] = True
    assert len({query.captions for query in queries}) == len(queries)
    assert waveform.max() == 1
    above = waveform / waveform.min() - 1
    assert np.mean((above > 0) != active) <= 0.3 / 20
    assert all(10 <= decibels <= 30 for decibels in 20 * np.log10(np.unique(above)[1:]))
