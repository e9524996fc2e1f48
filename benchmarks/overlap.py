"""How busy real vLLM is when completions have a long tail of lengths, without overlap and with it.

python benchmarks/overlap.py --engine-python PYTHON
"""

import argparse
import json
import math
import statistics
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
from gdpo_step import HERE, job_command
from workloads import write_moss, write_short_questions

from earwitness.models.family import open_model
from earwitness.qa.questions import write_questions

LAGS = (0, 1, 2)
WARM_UP = max(LAGS) + 1
SHAPE = {"num_hidden_layers": 4}
"""Otherwise the pocket model's. It is so narrow that, as on a GPU, decoding steps cost more than the update."""


def write_geometric_model(folder: Path, mean_tokens: float) -> None:
    """Whatever it has read, it stops with a chance of 1 in `mean_tokens`, and otherwise writes one letter."""
    write_moss(folder, shape=SHAPE)
    family, weights = open_model(str(folder)), safetensors.torch.load_file(folder / "model.safetensors")
    letters = [family.encode(letter)[0] for letter in string.ascii_lowercase]
    # One coordinate outweighs all the others, so the head's column for it acts as a bias.
    weights["language_model.embed_tokens.weight"][:, 0] = 10
    bias = weights["lm_head.weight"][:, 0].fill_(-30)
    bias[letters] = math.log((1 - 1 / mean_tokens) / len(letters))
    bias[family.stop_ids[0]] = math.log(1 / mean_tokens)
    bias /= math.sqrt(weights["lm_head.weight"].shape[1])  # What the last norm makes of that coordinate.
    safetensors.torch.save_file(weights, folder / "model.safetensors")


def job_settings(folder: Path, lag: int, options: argparse.Namespace) -> dict[str, Any]:
    sampling = {"completions": options.completions, "max_tokens": 16 * options.mean_tokens, "top_k": 0, "top_p": 1.0}
    return {
        "model": str(folder / "model"),
        "train": str(folder / "questions.jsonl"),
        "out": str(folder / f"lag-{lag}"),
        "steps": WARM_UP + options.steps + max(LAGS),
        "mine": False,
        "questions_per_step": options.groups,
        "rewards": {f"{HERE}/rewards.py:noise": 1.0},
        "sampling": sampling,
        "reporting": {"rollout_groups": options.groups, "checkpoint_every": 1000},
        "compute": {"device": options.device, "engine": "vllm", "engine_python": options.engine_python},
    } | ({"overlap": True, "overlap_steps": lag} if lag else {})


def table_row(out: Path, lag: int, steps: int) -> str:
    """Of the same steps in every run. The first ones fill the running batch, and the last ones drain it."""

    def timed(name: str) -> list[dict[str, Any]]:
        rows = map(json.loads, (out / name).read_text().splitlines())
        return [row for row in rows if WARM_UP < row["step"] <= WARM_UP + steps]

    metrics = timed("metrics.jsonl")
    # Overlapping steps end in bursts, so a median would mislead.
    busy, watched, step, update = (
        statistics.fmean(row[f"time/{name}"] for row in metrics)
        for name in ("engines_busy", "engines_watched", "step", "update")
    )
    completions = [completion for group in timed("rollouts.jsonl") for completion in group["completions"]]
    lengths = [len(completion["text"]) + (not completion["cut_off"]) for completion in completions]
    cells = [
        f"{busy / watched:.1%}",
        f"{step:.3g} s",
        f"{update:.3g} s",
        f"{statistics.median(lengths):g}",
        max(lengths),
    ]
    return "| " + " | ".join(map(str, [lag or "No overlap", *cells])) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine-python", help="an interpreter that has vLLM, if this one does not")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=12, help="timed steps")
    parser.add_argument("--groups", type=int, default=2, help="questions in a step")
    parser.add_argument("--completions", type=int, default=8, help="in a group")
    parser.add_argument("--mean-tokens", type=int, default=20, help="in a completion")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_geometric_model(folder / "model", options.mean_tokens)
        count = options.groups * (WARM_UP + options.steps + max(LAGS))
        write_questions(str(folder / "questions.jsonl"), write_short_questions(folder, count, (4, 5)))
        print("| Versions behind | Engines busy | Mean step | Mean update | Median tokens | Most tokens |")
        print("|---" * 6 + "|")
        for lag in LAGS:
            subprocess.run(job_command("adqa_gdpo", job_settings(folder, lag, options)), check=True, stdout=sys.stderr)
            print(table_row(folder / f"lag-{lag}", lag, options.steps))


if __name__ == "__main__":
    main()
