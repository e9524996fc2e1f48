"""A whole GDPO step on the CPU, beside TRL on text or ms-swift on audio. docs/performance.md has the method.

python benchmarks/gdpo_step.py trl --peer-python PYTHON --tokens 2
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from rewards import FLAT
from timing import ratio, spread, watch
from workloads import PROMPT_TOKENS, SHAPE, write_long_questions, write_moss, write_omni

from earwitness.qa.prompts import render
from earwitness.qa.questions import Question, write_questions
from earwitness.schedule import batch_indices

HERE = Path(__file__).resolve().parent
COMPLETIONS, PHASES = 8, ("rollouts", "update")


def with_flat_groups(questions: list[Question], options: argparse.Namespace) -> list[Question]:
    """Exactly `--flat` of each step's."""
    steps = (batch_indices(step + 1, options.groups, len(questions), 0) for step in range(options.steps + 1))
    flat = {index for indices in steps for index in indices[: options.flat]}
    return [replace(question, kind=FLAT * (index in flat)) for index, question in enumerate(questions)]


def time_earwitness(folder: Path, options: argparse.Namespace) -> tuple[list[float], float]:
    """The real job, so a step includes Ray, DeepSpeed, the adapter's transfer, and reading and encoding audio."""
    settings = {
        "model": str(folder / "model"),
        "train": str(folder / "questions.jsonl"),
        "out": str(folder / "run"),
        "steps": options.steps + 1,
        "mine": False,
        "questions_per_step": options.groups,
        "rewards": {f"{HERE}/rewards.py:noise": 1.0},
        "sampling": {"completions": COMPLETIONS, "max_tokens": options.tokens},
        "compute": {"device": "cpu", "dtype": options.dtype},
    }
    _, memory = watch([sys.executable, HERE.parent / "jobs/adqa_gdpo.py", "--config", json.dumps(settings)])
    rows = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()][1:]
    assert all(round(row["rollout/flat_groups"] * options.groups) == options.flat for row in rows)
    shares = {name: statistics.median(row[f"time/{name}"] / row["time/step"] for row in rows) for name in PHASES}
    print("Shares of our step:", *(f"{name} {share:.1%}" for name, share in shares.items()))
    return [row["time/step"] for row in rows], memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["trl", "swift"])
    parser.add_argument("--peer-python", help="an interpreter that has the peer; without it, only our side runs")
    parser.add_argument("--peer-micro-batch", type=int, default=8, help="completions in one of its forward passes")
    parser.add_argument("--tokens", type=int, default=2, help="in each completion")
    parser.add_argument("--groups", type=int, default=1, help="questions in a step")
    parser.add_argument("--flat", type=int, default=0, help="how many of those have no advantage")
    parser.add_argument("--layers", type=int, default=SHAPE["num_hidden_layers"])
    parser.add_argument("--peer-checkpointing", action="store_true", help="have it recompute activations")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of both sides")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one that warms up")
    options = parser.parse_args()
    shape = SHAPE | {"num_hidden_layers": options.layers}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (write_moss if options.peer == "trl" else write_omni)(folder / "model", shape=shape)
        questions = with_flat_groups(write_long_questions(folder, options.groups * (options.steps + 1)), options)
        write_questions(str(folder / "questions.jsonl"), questions)
        ours, memory = time_earwitness(folder, options)
        print(f"Earwitness: {spread(ours)}, {memory:.2f} GB")
        if options.peer_python:
            work = vars(options) | {"shape": shape, "prompt_tokens": PROMPT_TOKENS, "completions": COMPLETIONS}
            work |= {"out": scratch, "prompts": [(render(question), question.clip.path) for question in questions]}
            _, its_memory = watch([options.peer_python, HERE / f"{options.peer}_step.py", json.dumps(work)])
            theirs = json.loads((folder / "peer.json").read_text())[1:]
            print(f"{options.peer}: {spread(theirs)}, {its_memory:.2f} GB")
            print(f"Ratio: {ratio(theirs, ours)}, in {memory / its_memory:.2f} of the memory")


if __name__ == "__main__":
    main()
