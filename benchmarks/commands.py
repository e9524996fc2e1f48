"""Every job as a whole command, and the Python interface, on synthesised input at two sizes.

python benchmarks/commands.py --times 1 10
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from timing import watch
from workloads import SHAPE, write_moss, write_noise

from earwitness.data.audio import SAMPLE_RATE
from earwitness.data.tables import json_lines

TINY = SHAPE | {"vocab_size": 1024, "hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 2}
MODEL = "--model ../model --compute.device cpu"
SMALL = "--train mix/annotations.jsonl --dev mix/annotations.jsonl --features features --epochs 2"
FIND = "from earwitness.moments import Finder; Finder('uvcom/model').find('long.flac', 'sound 1')"
CHATS = f"{MODEL} --train chats.jsonl --steps {{steps}} --questions_per_step 8"
COMMANDS = {
    "data_check": "--questions q.jsonl",
    "sft_train": f"{CHATS} --out taught",
    "gdpo_train": f'{CHATS} --sampling.max_tokens 4 --rewards {{{{"cer":1}}}} --out tuned',
    "generate": f"{MODEL} --adapter tuned/adapter --data chats.jsonl --max_tokens 4 --out replies",
    "export": "--run tuned --merge --out merged",
    "adqa_sft": f"{MODEL} --train q.jsonl --steps {{steps}} --questions_per_step 8 --out sft",
    "adqa_gdpo": f"{MODEL} --train q.jsonl --steps {{steps}} --questions_per_step 8 --mine false "
    "--sampling.max_tokens 4 --out gdpo",
    "adqa_mine": f"{MODEL} --questions q.jsonl --max_tokens 2 --out mine",
    "adqa_answer": f"{MODEL} --questions q.jsonl --max_tokens 2 --out answers",
    "adqa_ensemble": "--scores answers other.jsonl --method fuse --out fused",
    "adqa_score": "--questions q.jsonl --answers fused/answers.csv",
    "compare": "answers fused --questions q.jsonl --out compared",
    "sweep ensemble": "--scores answers other.jsonl --questions q.jsonl --out lambda",
    "moments_synthesize": "--clips clips --captions clips.csv --backgrounds rooms --recordings {recordings} "
    "--mixing.seconds 20 --mixing.mean_gap 4 --out mix",
    "moments_features": "--annotations mix/annotations.jsonl --audio mix/audio --encoder whisper "
    "--encoding.row_seconds 0.5 --out features",
    "uvcom_train": f"--config uvcom_small {SMALL} --out uvcom",
    "sfabd_train": f"--config sfabd_small {SMALL} --out sfabd",
    "moments_find": "--model uvcom/model --audio long.flac --query sound",
    "moments_score": "--annotations mix/annotations.jsonl --predictions uvcom/predictions.jsonl",
    "sweep refinement": "--annotations mix/annotations.jsonl --predictions uvcom --out edges",
}


def write_inputs(folder: Path, times: int) -> None:
    """For each of `times`: 200 questions on clips of their own, and 2 minutes to search."""
    rng, choices = np.random.default_rng(times), ["a dog", "rain", "a bell", "wind"]
    for name in ("clips", "rooms"):
        (folder / name).mkdir(parents=True)
    for number in range(200 * times):
        write_noise(folder / f"clips/{number}.flac", rng.uniform(1, 3), rng)
    write_noise(folder / "rooms/room.flac", 60, rng)
    soundfile.write(folder / "long.flac", rng.uniform(-0.3, 0.3, 120 * times * SAMPLE_RATE), SAMPLE_RATE)
    ids = range(200 * times)
    asked = ({"id": n, "audio": f"clips/{n}.flac", "question": f"What is sound {n}?", "answer": "rain"} for n in ids)
    (folder / "q.jsonl").write_bytes(json_lines(row | {"choices": choices} for row in asked))
    chats = ({"prompt": f"What is sound {n}?", "audio": f"clips/{n}.flac", "solution": "rain"} for n in ids)
    (folder / "chats.jsonl").write_bytes(json_lines(chats))
    scores = ({"id": n, "model": "other", "choices": choices, "logprobs": rng.normal(size=4).tolist()} for n in ids)
    (folder / "other.jsonl").write_bytes(json_lines(scores))
    (folder / "clips.csv").write_text("file_name,caption_1\n" + "".join(f"{n}.flac,sound {n}\n" for n in ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--only", nargs="+", choices=COMMANDS, help="these jobs, with any whose results they read")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_moss(Path(scratch, "model"), shape=TINY)
        for times in options.times:
            write_inputs(folder := Path(scratch, str(times)), times)
            commands = {
                job: ["-m", "jobs", *f"{job} {flags}".format(steps=10 * times, recordings=20 * times).split()]
                for job, flags in COMMANDS.items()
            }
            for name, command in (commands | {"Finder.find": ["-c", FIND]}).items():
                if options.only and name not in options.only:
                    continue
                seconds, memory = watch([sys.executable, *command], cwd=folder, stdout=subprocess.DEVNULL)
                print(f"{name} x{times}: {seconds:.1f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
