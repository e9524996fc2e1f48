"""A whole GDPO step beside TRL's GRPOTrainer, on the CPU. docs/results.md has the method and the figures.

python benchmarks/gdpo_step.py --trl-python PYTHON_WITH_TRL --completion-tokens 2
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import safetensors.torch
import soundfile
import torch

from earwitness.audio import SAMPLE_RATE, Clip
from earwitness.models.families.moss_audio.network import MossNetwork
from earwitness.models.family import open_model
from earwitness.pocket.blank import write_blank
from earwitness.qa.prompts import TEMPLATE, PromptSettings, make_prompt
from earwitness.qa.questions import Question, write_questions
from earwitness.qa.rewards import Attempt

HERE = Path(__file__).resolve().parent
PROMPT_TOKENS, COMPLETIONS, CLIP_SECONDS = 400, 8, 10
SHAPE = {  # SmolLM2-135M's, as a Qwen3 on both sides.
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
}


def noise(attempt: Attempt) -> float:
    """It differs between completions, so every group is informative and none is skipped."""
    return zlib.crc32(repr(attempt.completion.ids).encode()) / 2**32


def write_model(folder: Path, text: str = TEMPLATE) -> None:
    """Random weights, with the pocket model's audio encoder and a token for each word of `text`."""
    folder.mkdir()
    write_blank(folder, [text], template="")
    config = json.loads((folder / "config.json").read_text()) | {"pocket": False}
    config["language_config"] |= SHAPE
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    safetensors.torch.save_file(MossNetwork(config, 0).stored_tensors(), folder / "model.safetensors")


def write_data(folder: Path, count: int) -> None:
    """Each question has its own clip, so no cache helps and prompts share only the system turn."""
    family, rng, questions = open_model(str(folder / "model")), np.random.default_rng(0), []
    for number in range(count):
        path = str(folder / f"{number}.flac")
        soundfile.write(path, rng.uniform(-0.3, 0.3, CLIP_SECONDS * SAMPLE_RATE), SAMPLE_RATE)
        clip, choices = Clip.probe(path), ("x", "y", "z", "w")
        fixed = len(make_prompt(family, Question("", clip, "7", choices), PromptSettings()).ids) - 1
        question = Question(str(number), clip, "7" * (PROMPT_TOKENS - fixed), choices, frozenset({0}))
        assert len(make_prompt(family, question, PromptSettings()).ids) == PROMPT_TOKENS
        questions.append(question)
    write_questions(str(folder / "questions.jsonl"), questions)


def time_earwitness(folder: Path, groups: int, steps: int, tokens: int) -> list[float]:
    """The real job, so a step includes Ray, DeepSpeed, the adapter's transfer, and reading and encoding audio."""
    write_model(folder / "model")
    write_data(folder, groups * steps)
    settings = {
        "model": str(folder / "model"),
        "train": str(folder / "questions.jsonl"),
        "out": str(folder / "run"),
        "steps": steps,
        "mine": False,
        "questions_per_step": groups,
        "rewards": {f"{__file__}:noise": 1.0},
        "sampling": {"completions": COMPLETIONS, "max_tokens": tokens},
        "compute": {"device": "cpu"},
    }
    (folder / "settings.yaml").write_text(json.dumps(settings))
    job = HERE.parent / "jobs/adqa_gdpo.py"
    subprocess.run([sys.executable, job, "--config", folder / "settings.yaml"], check=True, stdout=sys.stderr)
    rows = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    assert all(row["rollout/flat_groups"] == 0 for row in rows)
    return [row["time/step"] for row in rows]


def time_trl(folder: Path, python: str, groups: int, steps: int, tokens: int, micro_batch: int) -> list[float]:
    work = {"shape": SHAPE, "prompt_tokens": PROMPT_TOKENS, "completions": COMPLETIONS, "out": str(folder)}
    work |= {"groups": groups, "steps": steps, "tokens": tokens, "micro_batch": micro_batch}
    subprocess.run([python, HERE / "trl_step.py", json.dumps(work)], check=True, stdout=sys.stderr)
    return json.loads((folder / "trl.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trl-python", help="an interpreter that has TRL and PEFT; without it, only our side runs")
    parser.add_argument("--trl-micro-batch", type=int, default=8, help="completions in one of TRL's forward passes")
    parser.add_argument("--completion-tokens", type=int, default=2)
    parser.add_argument("--groups", type=int, default=1, help="questions in a step")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one that warms up")
    options = parser.parse_args()
    size = options.groups, options.steps + 1, options.completion_tokens
    with tempfile.TemporaryDirectory() as scratch:
        seconds = {"Earwitness": time_earwitness(Path(scratch), *size)[1:]}
        if options.trl_python:
            seconds["TRL"] = time_trl(Path(scratch), options.trl_python, *size, options.trl_micro_batch)[1:]
    for name, times in seconds.items():
        print(f"{name:<12}{statistics.median(times):7.2f} s a step ({min(times):.2f} to {max(times):.2f})")
    if options.trl_python:
        print(f"Ratio       {statistics.median(seconds['TRL']) / statistics.median(seconds['Earwitness']):7.1f}x")


if __name__ == "__main__":
    main()
