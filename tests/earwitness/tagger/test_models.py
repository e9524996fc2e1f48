"""An analyzer runs the weights that it was given, on all of the sound, and findings do not outlive either."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
from safetensors.torch import load_file, save_file

from earwitness.data import digests
from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.tagger.cache import FindingCache
from earwitness.tagger.catalog import Request, specs
from earwitness.tagger.settings import Analyzers
from tests.analyzer_models import AS_PUBLISHED, ECAPA, write_clap
from tests.helpers import CLIPS, ROOT, ask, write_noise
from trainers.tagging import model_digests

HISS = np.random.default_rng(0).normal(0, 0.01, 2 * 48000)
WHISTLE = HISS + np.sin(2 * np.pi * 11000 * np.arange(len(HISS)) / 48000) / 4
COMMIT = "c0ffee" * 6 + "0000"


@pytest.fixture(scope="module")
def clap(tmp_path_factory):
    return Path(write_clap(tmp_path_factory.mktemp("clap"), {"hiss": HISS, "a whistle": WHISTLE}))


def clap_spec(folder):
    return specs(Analyzers(clap=str(folder)))["music_detail"].pinned()


def run_python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | environment).splitlines()[-1])


def test_clap_tells_apart_sounds_that_differ_only_above_8_khz(clap, tmp_path):
    analyzer = clap_spec(clap).load("cpu")
    for caption, waveform in {"hiss": HISS, "a whistle": WHISTLE}.items():
        soundfile.write(path := tmp_path / f"{caption}.wav", waveform, 48000, "FLOAT")
        (finding,) = analyzer([Request(Clip.probe(str(path)), ("hiss", "a whistle"))])
        assert finding["similarity"][caption] == pytest.approx(1, abs=1e-4)
        assert min(finding["similarity"].values()) < 0.99


def test_a_checkpoint_that_lacks_weights_is_refused(clap, tmp_path):
    weights = load_file(shutil.copytree(clap, tmp_path / "part") / "model.safetensors")
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith("audio_projection")}
    save_file(kept, tmp_path / "part/model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks 4 of the weights of a ClapModel, such as audio_projection"):
        clap_spec(tmp_path / "part").load("cpu")


def rewrite_in_place(path):
    """One byte changes, and neither the size nor the time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_findings_follow_the_content_of_the_audio_and_of_the_model(clap, tmp_path):
    cache, sound = FindingCache(str(tmp_path / "cache")), write_noise(tmp_path / "a.wav")
    cache.put(clap_spec(clap), Request(Clip.probe(sound)), {"kept": 1})
    model, copy = shutil.copytree(clap, tmp_path / "moved"), shutil.copy(sound, tmp_path / "b.wav")
    (model / ".gitattributes").write_text("*.bin filter=lfs")
    assert cache.get(clap_spec(model), Request(Clip.probe(str(copy)))) == {"kept": 1}
    rewrite_in_place(model / "model.safetensors")
    rewrite_in_place(copy)
    assert cache.get(clap_spec(model), Request(Clip.probe(sound))) is None
    assert cache.get(clap_spec(clap), Request(Clip.probe(str(copy)))) is None


def test_a_run_is_given_the_digests_of_only_the_models_that_it_needs(tmp_path):
    for name in ("pipeline/config.yaml", "elsewhere/pytorch_model.bin"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("first")
    (tmp_path / "pipeline/embedding").symlink_to(tmp_path / "elsewhere")
    settings = Analyzers(diarizer=str(tmp_path / "pipeline"), without=("prosody",))
    questions = [ask(text=text) for text in ("How many speakers?", "Which word is stressed?", "Is there a pause?")]
    before = model_digests(questions, settings)
    assert list(before) == ["analyzers.diarizer"]
    rewrite_in_place(tmp_path / "elsewhere/pytorch_model.bin")
    assert model_digests(questions, settings) != before


@pytest.fixture
def hub(clap, tmp_path):
    """A hub on this machine, with CLAP as LAION publishes it: in a pickle, and with no safetensors."""
    folder = shutil.copytree(clap, tmp_path / "published", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(clap / "model.safetensors"), folder / "pytorch_model.bin")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = folder / self.path.rpartition("/")[2]
            found = "/resolve/" in self.path and file.is_file()
            content = file.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            headers = {"ETag": digests.of_bytes(content)} if found else {"X-Error-Code": "EntryNotFound"}
            for name, value in (headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "home")}
        server.shutdown()


LOAD_FROM_HUB = """
import json, os, threading
os.environ.pop("DISABLE_SAFETENSORS_CONVERSION", None)
from earwitness.tagger.catalog import specs
from earwitness.tagger.settings import Analyzers

converters = []
def stop_converter(*_):  # Before its first line, so that it reaches nothing even if this test fails.
    if "conversion" in threading.current_thread().name:
        converters.append(threading.current_thread().name)
        raise SystemExit
threading.settrace(stop_converter)
spec = specs(Analyzers(clap="test/clap"))["music_detail"].pinned()
spec.load("cpu")
print(json.dumps([spec.version.digest, converters]))
"""


def test_a_hub_model_is_known_by_its_revision_and_nobody_is_asked_to_convert_it(hub):
    assert run_python(LOAD_FROM_HUB, **hub, no_proxy="127.0.0.1") == [COMMIT, []]


COMPARE_VOICES = """
import json, sys, torch, hyperpyyaml
from earwitness.data.audio import Clip
from earwitness.tagger.catalog import Request
from earwitness.tagger.voices import Voices

clip, *folders = sys.argv[1:]
for folder, seed in zip(folders, [0, 1, 1, 1]):
    torch.manual_seed(seed)
    weights = hyperpyyaml.load_hyperpyyaml(open(f"{folder}/hyperparams.yaml"))["embedding_model"].state_dict()
    torch.save(dict(list(weights.items())[folder.endswith("partial") :]), f"{folder}/embedding_model.ckpt")
def compare(folder):
    try:
        return Voices(folder, "cpu")([Request(Clip.probe(clip))])[0]["similarity"][0][1]
    except Exception as error:
        return str(error)
print(json.dumps([compare(folder) for folder in folders]))
"""


def test_voices_come_from_the_folder_and_not_from_its_pretrained_path(tmp_path):
    """In another process: SpeechBrain's lazy modules raise when Hypothesis looks through `sys.modules`."""
    published = ECAPA + AS_PUBLISHED.format(tmp_path / "original")
    folders = {"original": ECAPA, "tuned": published, "tuned_plain": ECAPA, "partial": published}
    for name, text in folders.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "hyperparams.yaml").write_text(text)
    voice = CLIPS[0].load()
    two = np.concatenate([voice, np.zeros(16000), soxr.resample(voice, 16000, 13000)])
    soundfile.write(tmp_path / "two.wav", two, 16000)
    original, tuned, plain, partial = run_python(COMPARE_VOICES, *(tmp_path / name for name in ["two.wav", *folders]))
    assert tuned == pytest.approx(plain, abs=1e-6)
    assert abs(tuned - original) > 1e-4
    assert partial.startswith("embedding_model.ckpt lacks 1 of its weights")
