"""A whole GDPO step on the CPU, beside TRL on text or ms-swift on audio. docs/performance.md has the method.

python benchmarks/gdpo_step.py trl --peer-python PYTHON --tokens 2

With async_trl, our update alone stands beside that of TRL's AsyncGRPOTrainer, which also shares prefixes.
"""

import argparse
import json
import statistics
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rewards import FLAT
from timing import busy_cores, ratio, summarise, watch
from workloads import PROMPT_TOKENS, SHAPE, write_long_questions, write_moss, write_omni

from earwitness.qa.prompts import render
from earwitness.qa.questions import Question, write_questions
from earwitness.schedule import batch_indices

HERE = Path(__file__).resolve().parent
COMPLETIONS, PHASES = 8, ("rollouts", "update")


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The steps that both sides take. `folder` holds our checkpoint as model/, and gets all that they write."""

    folder: Path
    shape: dict[str, int]
    tokens: int
    groups: int
    steps: int
    dtype: str
    peer_micro_batch: int
    peer_checkpointing: bool
    flat: int = 0
    device: str = "cpu"
    compute: dict[str, Any] = field(default_factory=dict)

    @property
    def run(self) -> Path:
        return self.folder / f"run-{self.tokens}"

    def write_questions(self) -> list[Question]:
        """Exactly `flat` of each step's have no advantage."""
        questions = write_long_questions(self.folder, self.groups * (self.steps + 1))
        steps = (batch_indices(step + 1, self.groups, len(questions), 0) for step in range(self.steps + 1))
        flat = {index for indices in steps for index in indices[: self.flat]}
        questions = [replace(question, kind=FLAT * (index in flat)) for index, question in enumerate(questions)]
        write_questions(str(self.folder / "questions.jsonl"), questions)
        return questions

    def our_command(self) -> list[Any]:
        """The real job, so a step includes Ray, DeepSpeed, the adapter's transfer, and reading and encoding audio."""
        settings = {
            "model": str(self.folder / "model"),
            "train": str(self.folder / "questions.jsonl"),
            "out": str(self.run),
            "steps": self.steps + 1,
            "mine": False,
            "questions_per_step": self.groups,
            "rewards": {f"{HERE}/rewards.py:noise": 1.0},
            "sampling": {"completions": COMPLETIONS, "max_tokens": self.tokens},
            "compute": {"device": self.device, "dtype": self.dtype} | self.compute,
        }
        return job_command("adqa_gdpo", settings)

    def our_steps(self) -> list[dict[str, float]]:
        """The metrics of those after the first, which warms up."""
        rows = [json.loads(line) for line in (self.run / "metrics.jsonl").read_text().splitlines()][1:]
        assert [round(row["rollout/flat_groups"] * self.groups) for row in rows] == [self.flat] * self.steps
        return rows

    def peer_command(self, python: str, peer: str, questions: list[Question]) -> list[Any]:
        work = asdict(self) | {"prompt_tokens": PROMPT_TOKENS, "completions": COMPLETIONS, "out": self.folder}
        if peer == "swift":  # The others read no audio, and make up their own text.
            work["prompts"] = [(render(question), question.clip.path) for question in questions]
        return [python, HERE / f"{peer}_step.py", json.dumps(work, default=str)]

    def peer_seconds(self) -> list[float]:
        return json.loads((self.folder / "peer.json").read_text())[1:]


def job_command(job: str, settings: dict[str, Any]) -> list[Any]:
    return [sys.executable, HERE.parent / f"jobs/{job}.py", "--config", json.dumps(settings)]


def compare(comparison: Comparison, peer: str, peer_python: str | None) -> None:
    (write_omni if peer == "swift" else write_moss)(comparison.folder / "model", shape=comparison.shape)
    questions, timed = comparison.write_questions(), "update" if peer == "async_trl" else "step"
    _, memory = watch(comparison.our_command())
    rows = comparison.our_steps()
    shares = {name: statistics.median(row[f"time/{name}"] / row["time/step"] for row in rows) for name in PHASES}
    ours = [row[f"time/{timed}"] for row in rows]
    print("Shares of our step:", *(f"{name} {share:.1%}" for name, share in shares.items()))
    print(f"Earwitness's {timed}: {summarise(ours)}, {memory:.2f} GB for the whole job")
    if peer_python:
        _, its_memory = watch(comparison.peer_command(peer_python, peer, questions))
        theirs = comparison.peer_seconds()
        print(f"{peer}'s {timed}: {summarise(theirs)}, {its_memory:.2f} GB")
        print(f"Ratio: {ratio(theirs, ours)}" + f", in {memory / its_memory:.2f} of the memory" * (timed == "step"))


def add_shared_flags(parser: argparse.ArgumentParser, micro_batch: int) -> None:
    parser.add_argument("--peer-python", help="an interpreter that has the peer; without it, only our side runs")
    parser.add_argument("--peer-micro-batch", type=int, default=micro_batch, help="completions in its forward pass")
    parser.add_argument("--peer-checkpointing", action="store_true", help="have it recompute activations")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one that warms up")
    parser.add_argument("--compute", type=json.loads, default={}, help="our job's compute settings, as JSON")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=["trl", "async_trl", "swift"])
    parser.add_argument("--tokens", type=int, default=2, help="in each completion")
    parser.add_argument("--groups", type=int, default=1, help="questions in a step")
    parser.add_argument("--flat", type=int, default=0, help="how many of those have no advantage")
    parser.add_argument("--layers", type=int, default=SHAPE["num_hidden_layers"])
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of both sides")
    add_shared_flags(parser, micro_batch=COMPLETIONS)
    parser.add_argument("--busy", action="store_true", help="run one busy process for each core meanwhile")
    options = vars(parser.parse_args())
    peer, peer_python, layers = (options.pop(name) for name in ("peer", "peer_python", "layers"))
    if peer == "async_trl" and (options["flat"] or options["peer_micro_batch"] % COMPLETIONS):
        parser.error(f"async_trl takes no --flat, and whole groups of {COMPLETIONS} as --peer-micro-batch.")
    with tempfile.TemporaryDirectory() as scratch, busy_cores() if options.pop("busy") else nullcontext():
        shape = SHAPE | {"num_hidden_layers": layers}
        compare(Comparison(folder=Path(scratch), shape=shape, **options), peer, peer_python)


if __name__ == "__main__":
    main()
