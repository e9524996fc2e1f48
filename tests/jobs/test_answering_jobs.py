"""The paper's systems from their configs, on tiny models."""

import csv
import json

import pytest

from earwitness.errors import UserError
from jobs import adqa_answer, adqa_ensemble, adqa_mine
from tests.helpers import CLIPS, MODEL, TINY, read_jsonl, write_jsonl
from tests.omni import write_qwen3_omni

pytestmark = pytest.mark.usefixtures("cluster")
QUICK = "--max_tokens 3 --compute.device cpu --compute.wait_seconds 30"


def test_s1_to_s4_end_in_valid_submissions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    texts = ["How many pauses are there?", "Which city is mentioned?", "What is it?"]
    choices = ["One, or so", 'Say "two"', "Three\nor more", "None"]
    rows = [
        {"id": f"0{n}", "audio_path": CLIPS[0].path, "question_text": text, "multi_choice": choices}
        for n, text in enumerate(texts)
    ]
    write_jsonl("eval.jsonl", rows)
    for flags in (
        f"--config adqa_s1 --model {MODEL} --views 5 --out runs/s1x5",
        f"--config adqa_s2 --model {MODEL} --adapter {TINY}/adapter --views 5 --out runs/s2x5",
        f"--config adqa_qwen --model {write_qwen3_omni(tmp_path / 'qwen')}",
    ):
        adqa_answer.main(f"{flags} --questions eval.jsonl {QUICK}".split())
    for system in ("s3", "s4"):
        adqa_ensemble.main(["--config", f"adqa_{system}"])
    for run in ("s1x5", "s2x5", "qwen", "s3", "s4"):
        with open(f"runs/{run}/answers.csv", newline="") as file:
            header, *answers = csv.reader(file)
        assert header == ["question", "answer"]
        assert [identifier for identifier, _ in answers] == ["00", "01", "02"]
        assert all(answer in choices for _, answer in answers)
    assert [[row["route"] for row in read_jsonl(f"runs/{run}/evidence.jsonl")] for run in ("s1x5", "s2x5")] == [
        ["silence", ""],
        ["silence"],
    ]
    assert list(json.loads((tmp_path / "runs/s4/summary.json").read_text())["weights"].values()) == [1, 0.46]
    assert len(read_jsonl("runs/s1x5/scores.jsonl")[0]["views"]) == 5


def test_mining_streams_over_two_engines_and_a_reservoir_is_not_mined_again(questions_file, tmp_path, capsys):
    adqa_mine.main(f"--model {MODEL} --questions {questions_file} --out {tmp_path} --engines 2 {QUICK}".split())
    assert [row["id"] for row in read_jsonl(tmp_path / "diagnostics.jsonl")] == [f"q{n}" for n in range(6)]
    assert "ambiguous_hard" in capsys.readouterr().out
    with pytest.raises(UserError, match="is a reservoir already"):
        adqa_mine.main(f"--model {MODEL} --questions {tmp_path}/reservoir.jsonl --out {tmp_path}/again".split())
