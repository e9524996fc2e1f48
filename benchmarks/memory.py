"""The memory plan: its estimate beside the measured peak on the CPU, and its table for the paper's recipe on GPUs.

python benchmarks/memory.py measure
python benchmarks/memory.py table
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from gdpo_step import Comparison
from shapes import moss_config
from workloads import SHAPE, write_moss

from actors.compute import Compute, make_plan, with_memory
from earwitness.models.adapters import PROJECTIONS
from earwitness.models.families.moss_audio import moss_sizes
from earwitness.models.memory import Workload

CARDS = (24, 40, 48, 80, 141)
MODELS = {
    "small": SHAPE | {"num_hidden_layers": 6, "vocab_size": 8192},
    "medium": SHAPE,
    "large": SHAPE | {"hidden_size": 1536, "intermediate_size": 4608, "num_hidden_layers": 16, "head_dim": 128},
}


def measure(options: argparse.Namespace) -> None:
    """`--check` prints both figures, for the one process that samples and learns."""
    for name, shape in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            steps = {"tokens": options.tokens, "groups": 1, "steps": 1, "dtype": options.dtype}
            job = Comparison(folder=Path(scratch), shape=shape, peer_micro_batch=0, peer_checkpointing=False, **steps)
            write_moss(job.folder / "model", shape=shape)
            job.write_questions()
            weights = (job.folder / "model/model.safetensors").stat().st_size / 4e6
            printed = subprocess.check_output([*job.our_command(), "--check"], text=True)
        planned, peak = map(float, re.findall(r"([\d.]+) GB a learner", printed))
        print(f"{name}, {weights:.0f}M: planned {planned} GB, measured {peak} GB ({planned / peak - 1:+.0%})")


def table() -> None:
    sizes = moss_sizes(moss_config(small=False))
    paper = Workload(2048, 512, 8, 32, 16, sizes.adapter(16, PROJECTIONS))
    for gpus in (1, 2):
        for gigabytes in CARDS:
            plan = make_plan(Compute(), 1, 1, False, 16, gpus)
            plan = with_memory(plan, sizes, paper, gigabytes * 1e9, ["node"] * len(plan.bundles))
            memory, limits = plan.memory, plan.memory.limits
            engine = "in the learner" if plan.shared_weights else f"vLLM, {memory.vllm_bytes / 1e9 / gigabytes:.0%}"
            cells = [
                f"{gpus} x {gigabytes} GB",
                engine,
                f"{memory.cached_tokens:,}",
                f"{memory.learner_peak / 1e9:.1f} GB",
            ]
            cells += [f"{limits.micro_batch_tokens:,}", f"{memory.recomputed_layers}", f"{limits.logit_rows:,}"]
            print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["measure", "table"])
    parser.add_argument("--tokens", type=int, default=32, help="in each completion")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    options = parser.parse_args()
    if options.part == "measure":
        measure(options)
    else:
        table()


if __name__ == "__main__":
    main()
