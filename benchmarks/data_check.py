"""The whole command `data_check`, first with an empty cache and then again, on clips that all differ.

python benchmarks/data_check.py --clips 10000 100000
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from earwitness.data.audio import SAMPLE_RATE
from earwitness.data.processes import usable_cores
from earwitness.data.storage import SETTLED_SECONDS
from earwitness.data.tables import json_lines


def write_questions(folder: Path, clips: int, seconds: float, suffix: str) -> Path:
    """Each question has a clip of its own, of quiet noise, which FLAC packs about as well as it does speech."""
    rng, names = np.random.default_rng(clips), [f"{n // 1000}/{n}.{suffix}" for n in range(clips)]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        soundfile.write(folder / name, rng.integers(-128, 128, round(seconds * SAMPLE_RATE), np.int16), SAMPLE_RATE)
    asked = {"question": "What is this sound?", "choices": ["a dog", "rain", "a bell", "wind"], "answer": "rain"}
    (folder / "questions.jsonl").write_bytes(json_lines(asked | {"id": name, "audio": name} for name in names))
    time.sleep(SETTLED_SECONDS)  # A file that was only just written is always read again.
    return folder / "questions.jsonl"


def timed_check(questions: Path, clips: int) -> float:
    command = [sys.executable, "-m", "jobs", "data_check", "--questions", str(questions)]
    started = time.perf_counter()
    printed = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": str(questions.parent / "cache")})
    assert json.loads(printed)["clips"] == clips
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--seconds", type=float, default=5, help="Each clip's length. FLAC takes 17 kB a second.")
    parser.add_argument("--format", choices=["flac", "wav", "ogg", "mp3"], default="flac")
    options = parser.parse_args()
    print(f"{options.format} clips of {options.seconds:g} s at 16 kHz, {usable_cores()} cores")
    for clips in options.clips:
        with tempfile.TemporaryDirectory() as scratch:
            questions = write_questions(Path(scratch), clips, options.seconds, options.format)
            first, second = timed_check(questions, clips), timed_check(questions, clips)
        print(
            f"{clips:,} clips: first {first:.1f} s ({1000 * first / clips:.2f} ms a clip), "
            f"second {second:.1f} s ({second / first:.0%} of the first)",
            flush=True,
        )


if __name__ == "__main__":
    main()
