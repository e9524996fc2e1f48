"""Input past each stated limit is refused, in a process that may hold less than 1 GB."""

import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from tests.helpers import ROOT, write_noise

ROW = {"id": "1", "audio": "a.wav", "question": "?", "choices": ["x", "y"], "answer": "x"}
MOMENT = {"qid": 1, "query": "a dog", "vid": "a", "windows": [[n, n + 1] for n in range(1001)]}
WATCHED = """import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "jobs", *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def laughs(path):
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12))
    path.write_text("\n".join(["l0: &l0 [x]", *levels]))


def many_parquet_rows(path):
    pyarrow.parquet.write_table(pyarrow.table({"question": np.zeros(5_000_001, np.int8)}), path)


CASES = {
    "large.jsonl": (lambda path: sparse(path, 5 << 30), "over 4 GB"),
    "rows.json": (lambda path: path.write_text("[" + "{}," * 5_000_001), "over 5,000,000 rows"),
    "rows.csv": (lambda path: path.write_text("question\n" + "?\n" * 5_000_001), "over 5,000,000 rows"),
    "rows.parquet": (many_parquet_rows, "over 5,000,000 rows"),
    "nested.json": (lambda path: path.write_text("[" * 1_000_000), "nested"),
    "choices.jsonl": (lambda path: path.write_text(json.dumps(ROW | {"choices": [1] * 100_000})), "Give 2 to 26"),
    "text.jsonl": (lambda path: path.write_text(json.dumps(ROW | {"question": "?" * 2_000_000})), "characters"),
    "windows.jsonl": (lambda path: path.write_text(json.dumps(MOMENT)), "1000 windows"),
    "large.yaml": (lambda path: sparse(path, 5 << 30), "over 1 MB"),
    "aliases.yaml": (laughs, "aliases"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_file_past_a_limit_is_refused_in_little_memory(tmp_path, name):
    (write, message), path = CASES[name], tmp_path / name
    write(path)
    flags = ["adqa_score", "--answers", path, "--config" if name.endswith("yaml") else "--questions", path]
    if name == "windows.jsonl":
        flags = ["moments_score", "--predictions", path, "--annotations", path]
    result = subprocess.run([sys.executable, "-c", WATCHED, *flags], cwd=ROOT, capture_output=True, text=True)
    assert result.stderr.startswith(f"Error: {path}")
    assert message in result.stderr
    assert int(result.stdout) < 1 << 30


def test_audio_past_a_limit_is_refused_from_its_header(tmp_path):
    with pytest.raises(UserError, match="at 10 Hz"):
        Clip.probe(write_noise(tmp_path / "slow.wav", seconds=100, rate=10))
    path, size = tmp_path / "long.wav", 101 * 3600 * 1000 * 2
    write_noise(path, rate=1000)
    with path.open("r+b") as file:
        file.seek(40)  # The length of the data.
        file.write(size.to_bytes(4, "little"))
        file.truncate(44 + size)
    with pytest.raises(UserError, match="lasts 101 hours"):
        Clip.probe(str(path))
