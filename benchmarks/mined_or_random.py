"""GDPO on a mined reservoir beside GDPO on as many random rows, over several seeds.

python benchmarks/mined_or_random.py --model MODEL --train TRAIN --dev DEV --out FOLDER
"""

import argparse
import contextlib
import json
import random
import sys
from pathlib import Path

from actors.cluster import connect
from earwitness.qa.questions import read_questions, write_questions
from jobs import adqa_gdpo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--train", "--dev", "--out"):
        parser.add_argument(name, required=True)
    parser.add_argument("--rows", type=int, default=1280)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    common = ["--model", options.model, "--dev", options.dev, "--steps", str(options.steps), "--reporting.dev_every=0"]
    with connect():
        for seed in range(options.seeds):
            sample = f"{options.out}/random-{seed}.jsonl"
            write_questions(sample, random.Random(seed).sample(read_questions(options.train), options.rows))
            arms = {
                "mined": ["--train", options.train, f"--mining.size={options.rows}"],
                "random": ["--train", sample, "--mine=false"],
            }
            for arm, flags in arms.items():
                out = Path(options.out, f"{arm}-{seed}")
                with contextlib.redirect_stdout(sys.stderr):
                    adqa_gdpo.main([*common, *flags, f"--seed={seed}", f"--out={out}"])
                verdict = json.loads((out / "summary.json").read_text())["verdict"]
                print(f"seed {seed}  {arm:<8}{verdict['before']:.1f}% -> {verdict['after']:.1f}%", flush=True)


if __name__ == "__main__":
    main()
