import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from earwitness.data.tables import json_lines

ROOT = Path(__file__).parents[2]
FAULTS = ROOT / "tests/data/faults"
QUESTION = {"question": "What rings?", "choices": ["a phone", "a bell"], "answer": "a bell"}
WITHOUT_A_MODEL = """import runpy, sys
sys.modules.update(torch=None, ray=None)
runpy.run_module("jobs.data_check", run_name="__main__")"""


@pytest.fixture
def run(tmp_path):
    def run(*flags):
        command = [sys.executable, "-c", WITHOUT_A_MODEL, *map(str, flags)]
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    return run


def write(path, rows):
    path.write_bytes(json_lines(rows))
    return path


def questions(path, names):
    return write(path, [QUESTION | {"id": n, "audio": name} for n, name in enumerate(names)])


def test_totals_count_each_clip_once(run, tmp_path):
    train = questions(tmp_path / "train.jsonl", ["tone.wav", "gsm.wav", "tone.wav"])
    dev = questions(tmp_path / "dev.jsonl", ["piped.flac", "gsm.wav"])
    printed = run("--questions", train, dev, "--audio_root", FAULTS).stdout
    assert json.loads(printed) == {"rows": 5, "clips": 3, "seconds": 4}


def test_every_problem_of_train_and_dev_is_listed(run, tmp_path):
    train = questions(tmp_path / "train.jsonl", [f"absent{n}.wav" for n in range(40)])
    dev = questions(tmp_path / "dev.jsonl", ["tone.wav", "cut_short.mp3"])
    result = run("--questions", train, dev, "--audio_root", FAULTS)
    assert (result.returncode, result.stdout, result.stderr.count("cannot open")) == (1, "", 40)
    assert f"{dev} has 1 problem:\n  line 2: {FAULTS}/cut_short.mp3 is cut short" in result.stderr


def test_a_file_gives_all_its_answers_or_none(run, tmp_path):
    blank = QUESTION | {"id": 1, "audio": "tone.wav", "answer": ""}
    files = (
        write(tmp_path / "eval.jsonl", [blank]),
        write(tmp_path / "train.jsonl", [blank | QUESTION | {"id": 2}, blank]),
    )
    printed = run("--questions", *files, "--audio_root", FAULTS).stderr
    assert printed.startswith(f"Error: {files[1]} has 1 problem:\n  line 2: it has no answer")


def test_chat_rows(run):
    assert json.loads(run("--data", FAULTS / "chat_rows.jsonl").stdout) == {"rows": 1, "clips": 1, "seconds": 1}


def test_annotations(run, tmp_path):
    rows = [
        {"qid": 1, "query": "a tone", "vid": "gsm", "windows": [[0, 0.5], [1, 2]]},
        {"qid": 2, "query": "a hum", "vid": "gsm.wav", "windows": [[0, 1]]},
        {"qid": 3, "query": "a tone", "vid": "tone", "windows": [[0, 1]]},
    ]
    printed = run("--annotations", write(tmp_path / "queries.jsonl", rows), "--audio", FAULTS).stdout
    assert json.loads(printed) == {"rows": 3, "clips": 2, "seconds": 3, "windows": 4}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give one of"),
        ("--annotations a.json", "Give --audio"),
        ("--data a.json --audio b", "--audio has no effect"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(run, flags, message):
    assert message in run(*flags.split()).stderr
