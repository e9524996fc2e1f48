import importlib
import re
import subprocess
import sys

import pytest
import torch

from earwitness.models.families.moss_audio.network import MossNetwork
from tests.helpers import ROOT


def test_the_small_benchmark_runs_the_real_jobs_and_gives_each_figure():
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/gpu.py", "--small"], text=True)
    figures = {name: float(value) for name, value in re.findall(r"^(\w[\w, ]+): ([\d.]+)", printed, re.MULTILINE)}
    retrieval = {f"{model} {work}" for model in ("UVCOM", "SFABD") for work in ("training", "prediction")}
    assert figures.keys() == {"2 tokens, our step", "2 tokens, our update", "Mining", *retrieval}
    assert figures["Mining"] > 0
    assert 0 < float(re.search(r"update ([\d.]+) s", printed)[1]) < figures["2 tokens, our step"]


def test_the_updates_work_is_counted_from_the_real_matrices_of_8b(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gpu = importlib.import_module("gpu")
    config = gpu.moss_config(small=False)
    with torch.device("meta"):
        network = MossNetwork(config, 0)
    decoder = sum(weight.numel() for weight in network.decoder.layers.parameters() if weight.ndim == 2)
    wanted = 4 * 32 * (decoder * (400 + 8 * 255) + network.head.weight.numel() * 8 * 256)
    assert gpu.update_flops(config["language_config"], 32, 32 * 8 * 256) == wanted == pytest.approx(2.3e15, rel=0.02)
