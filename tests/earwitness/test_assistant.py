import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import earwitness
from earwitness.data import storage
from earwitness.data.arrays import write_array
from earwitness.data.audio import Clip
from jobs import generate
from tests.helpers import CLIPS, EXPECTED, MODEL, ROOT, TINY


@pytest.fixture(scope="module")
def model():
    return earwitness.load(MODEL, adapter=TINY / "adapter")


def test_importing_the_package_imports_no_library():
    code = "import sys, earwitness; assert not {'torch', 'numpy'} & set(sys.modules); assert 'load' in dir(earwitness)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_a_path_a_uri_and_an_array_get_the_known_reply(model):
    row, path = EXPECTED[0], Path(CLIPS[0].path)
    storage.write_bytes("memory://asked/clip.flac", path.read_bytes())
    samples, rate = soundfile.read(path)
    wanted = model.family.decode([int(np.argmax(row["logprobs_with_adapter"]))])
    for audio in (path, "memory://asked/clip.flac", samples, [torch.tensor(samples)]):
        assert model.ask(row["text"], audio, sampling_rate=rate, max_tokens=1) == wanted


def test_generate_gives_the_same_reply_about_several_clips(model, capsys):
    paths, prompt = [CLIPS[0].path, CLIPS[1].path], "Is <audio> like <audio>?"
    flags = ["--max_tokens", "6", "--temperature", "1", "--seed", "3", "--prompt", prompt, "--audio", *paths]
    generate.main(["--model", MODEL, "--adapter", str(TINY / "adapter"), *flags])
    assert capsys.readouterr().out == model.ask(prompt, paths, max_tokens=6, temperature=1, seed=3) + "\n"


def test_an_array_is_heard_as_its_file_is(tmp_path):
    stereo = np.random.default_rng(0).integers(-9000, 9000, (8000, 2), np.int16)
    soundfile.write(tmp_path / "file.wav", stereo, 44100)
    wanted = Clip.probe(str(tmp_path / "file.wav")).load()
    for array in (stereo, stereo.T, stereo / 2**15, torch.tensor(stereo.T / 2**15, requires_grad=True)):
        np.testing.assert_array_equal(Clip.probe(write_array(tmp_path / "array.wav", array, 44100)).load(), wanted)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros(99), None, "sampling_rate"),
        (np.zeros(99), 44.1, "sampling_rate"),
        (np.zeros(99, np.int64), 16000, "full scale"),
        (np.full(99, 9000.0), 16000, "reaches 9000"),
        (np.full(99, np.nan), 16000, "NaN"),
        (np.zeros(0), 16000, "no clip"),
        (np.zeros((80, 300)), 16000, "no clip"),
        ([0.1, 0.2], 16000, "type float"),
    ],
)
def test_an_unclear_array_is_refused(model, audio, rate, message):
    with pytest.raises(earwitness.UserError, match=message):
        model.ask("What is this?", audio, sampling_rate=rate)
