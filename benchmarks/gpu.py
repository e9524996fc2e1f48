"""The real jobs on one GPU, on random weights of MOSS-Audio-8B's shape: GDPO beside TRL, mining, and retrieval.

python benchmarks/gpu.py --peer-python PYTHON    # an interpreter with TRL and vLLM
python benchmarks/gpu.py --only step-64          # one part
python benchmarks/gpu.py --small                 # tiny models on the CPU, to test this script

The weights take 18 GB in the temporary folder, and TRL's take 16 GB more. The targets are for an H100.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

from gdpo_step import COMPLETIONS, PHASES, Comparison, add_shared_flags, job_command
from moment_step import castella, charades, steps, write_distilbert
from shapes import moss_config
from timing import ratio, rounds, summarise
from workloads import PROMPT_TOKENS, write_sharded_moss, write_short_questions

from earwitness.models.engine import PROMPTS_A_BATCH
from earwitness.qa.mining import DIAGNOSTICS
from earwitness.qa.questions import write_questions

TARGET_RATIOS, TARGET_SHARE, TARGET_QUESTIONS = {2: 5, 64: 3, 256: 2}, 0.6, 60
STEP_PARTS = {f"step-{tokens}": tokens for tokens in TARGET_RATIOS}
PARTS, SMALL_PARTS = [*STEP_PARTS, "mining", "retrieval"], ["step-2", "mining", "retrieval"]


@cache
def matrix_rate(device: str, dtype: str) -> float:
    """FLOP/s of large square products."""
    side, count = 8192 if device == "cuda" else 256, 100
    matrix = torch.randn(side, side, device=device, dtype=getattr(torch, dtype))
    seconds = rounds(lambda: torch.stack([(matrix @ matrix)[0].sum() for _ in range(count)]).cpu(), 3)
    return count * 2 * side**3 / min(seconds)


def update_flops(shape: dict[str, int], groups: int, sampled: float) -> float:
    """Products with the frozen decoder and head, forward and back. Recomputing, attention and audio do not count."""
    attention = 2 * (shape["num_attention_heads"] + shape["num_key_value_heads"]) * shape["head_dim"]
    decoder = shape["num_hidden_layers"] * shape["hidden_size"] * (attention + 3 * shape["intermediate_size"])
    read = groups * PROMPT_TOKENS + sampled - groups * COMPLETIONS  # No completion's last token is read.
    return 4 * (decoder * read + shape["hidden_size"] * shape["vocab_size"] * sampled)


def time_step(comparison: Comparison, peer_python: str | None) -> None:
    questions, label = comparison.write_questions(), f"{comparison.tokens} tokens"
    subprocess.check_call(comparison.our_command(), stdout=sys.stderr)
    rows = comparison.our_steps()
    ours = [row["time/step"] for row in rows]
    phases = ", ".join(f"{name} {summarise([row[f'time/{name}'] for row in rows])}" for name in PHASES)
    print(f"{label}, our step: {summarise(ours)}, with {phases}")
    achieved = statistics.median(
        update_flops(comparison.shape, comparison.groups, row["rollout/tokens"]) / row["time/update"] for row in rows
    )
    rate = matrix_rate(comparison.device, comparison.dtype)
    torch.cuda.empty_cache()
    print(f"{label}, our update: {achieved / rate:.1%} of {rate / 1e12:.3g} TFLOP/s (target {TARGET_SHARE:.0%})")
    if peer_python:
        subprocess.check_call(comparison.peer_command(peer_python, "trl", questions), stdout=sys.stderr)
        theirs, target = comparison.peer_seconds(), TARGET_RATIOS[comparison.tokens]
        print(f"{label}, TRL's step: {summarise(theirs)}, {ratio(theirs, ours)} ours (target {target}x)")


def time_mining(folder: Path, compute: dict[str, Any], small: bool) -> None:
    """From the first batch of results to the last, which leaves out start-up."""
    count, seconds = (2 * PROMPTS_A_BATCH, (0.5, 1)) if small else (12 * PROMPTS_A_BATCH, (5, 15))
    write_questions(path := str(folder / "short.jsonl"), write_short_questions(folder, count, seconds))
    settings = {"model": str(folder / "model"), "questions": path, "out": str(folder / "mining"), "compute": compute}
    # Random weights never end an answer, so they get the two tokens of a letter and a stop.
    seen = watch_rows(job_command("adqa_mine", settings | {"max_tokens": 2}), folder / "mining")
    rate = (count - min(seen)) / (seen[count] - seen[min(seen)])
    print(f"Mining: {rate:.1f} questions a second, on clips of {seconds[0]} to {seconds[1]} s", end=" ")
    print(f"(target {TARGET_QUESTIONS})")


def watch_rows(command: Sequence[Any], run: Path) -> dict[int, float]:
    """Run a mining job, and give the time at which each count of finished questions was first seen."""
    seen: dict[int, float] = {}
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
            for path in run.glob(f"{DIAGNOSTICS}*"):
                with suppress(FileNotFoundError):  # The unfinished file goes once the whole one is there.
                    seen.setdefault(path.read_bytes().count(b"\n"), time.perf_counter())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {count: when for count, when in seen.items() if count and count % PROMPTS_A_BATCH == 0}


def time_retrieval(folder: Path, device: str, small: bool) -> None:
    cases: dict[str, Any]
    if small:
        text_model = write_distilbert(f"{folder}/text", n_layers=1, vocab_size=100, dim=48, hidden_dim=48)
        sfabd, batch = charades(text_model, 2)
        cases = {"UVCOM": castella(1), "SFABD": (replace(sfabd, width=16, depth=1), batch)}
    else:
        cases = {"UVCOM": castella(), "SFABD": charades(write_distilbert(f"{folder}/text"))}
    for model, (backbone, batch) in cases.items():
        pinned = batch.pin_memory() if device == "cuda" else batch  # As the loop's loader gives them.
        for name, work in steps(backbone, pinned, device).items():
            print(f"{model} {name}: {summarise(rounds(work, 1 if small else 10))}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=PARTS, help="run this part alone")
    parser.add_argument("--small", action="store_true", help="tiny models on the CPU, and only the shortest step")
    add_shared_flags(parser, micro_batch=4)  # The activations of 8 do not fit beside vLLM on 80 GB.
    options = parser.parse_args()
    if not (options.small or torch.cuda.is_available()):
        parser.error("There is no CUDA GPU. Add --small.")
    return options


def main() -> None:
    options = parse_options()
    device, dtype = ("cpu", "float32") if options.small else ("cuda", "bfloat16")
    parts = [options.only] if options.only else SMALL_PARTS if options.small else PARTS
    print("CPU" if options.small else torch.cuda.get_device_name(), f"with torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        folder, sizes = Path(scratch), moss_config(options.small)
        if parts != ["retrieval"]:
            write_sharded_moss(folder / "model", sizes)
        shared = {
            name: getattr(options, name) for name in ("steps", "compute", "peer_micro_batch", "peer_checkpointing")
        }
        shared |= {"folder": folder, "shape": sizes["language_config"], "device": device, "dtype": dtype}
        for part in parts:
            if part == "mining":
                time_mining(folder, {"device": device} | options.compute, options.small)
            elif part == "retrieval":
                time_retrieval(folder, device, options.small)
            else:
                comparison = Comparison(tokens=STEP_PARTS[part], groups=2 if options.small else 32, **shared)
                time_step(comparison, options.peer_python)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
