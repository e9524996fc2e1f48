"""compare, an ensemble's own scores, and pipes that close early."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.models.engine import Sampling
from earwitness.qa.ensembles import Combining, combine, combined_scores
from earwitness.qa.scores import Scores, View
from earwitness.report.tables import Table
from earwitness.rl.verdict import paired_interval
from jobs import adqa_ensemble, compare
from tests.browser import open_in_browser
from tests.helpers import MODEL, ROOT, read_jsonl, write_jsonl, write_noise, write_tiny_questions
from trainers.notebook import train
from trainers.settings import GdpoTrainSettings

HOSTILE = "=1|<b>_$\\x%"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(*arguments):
    shutil.rmtree("out", ignore_errors=True)
    compare.main([*arguments, "--out", "out"])
    rows = json.loads(Path("out/summary.json").read_text())["results"]
    return {(row["metric"], row["type"], row["run"]): row for row in rows}


def test_answers_replies_and_scores_pair_by_id_and_users_text_stays_text(capsys):
    asked = {"question": "?", "choices": ["dog", "cat"], "answer": "dog"}
    rows = [asked | {"id": n, "audio": f"{n // 2}.wav", "task": HOSTILE if n < 4 else "plain"} for n in range(8)]
    write_jsonl("dev.jsonl", rows)
    Path("a.csv").write_text("question,answer\n" + "".join(f"{n},{'dog' if n < 2 else 'cat'}\n" for n in range(8)))
    write_jsonl("b.jsonl", [{"id": n, "reply": "A" if n < 6 else "B"} for n in reversed(range(7))])
    write_jsonl("c.jsonl", [{"id": n, "model": "m", "choices": ["cat", "dog"], "logprobs": [0, -1]} for n in range(8)])
    found = results("a.csv", "--questions", "dev.jsonl", "b.jsonl", "c.jsonl")
    assert [found["accuracy", "", name]["mean"] for name in ("a.csv", "b.jsonl", "c.jsonl")] == [25, 75, 0]
    interval = paired_interval(np.array([0, 0, 1, 1, 1, 1, 0, 0]), np.arange(8) // 2)
    paired = found["accuracy", "", "b.jsonl"]
    assert [paired["low"], paired["high"]] == pytest.approx(100 * np.array(interval))
    assert found["accuracy", HOSTILE, "c.jsonl"]["difference"] == -50
    assert "b.jsonl lacks 1 of the 8 questions" in capsys.readouterr().out
    cells = list(csv.reader(Path("out/results.csv").read_text().splitlines()))
    assert cells[6][:6] == ["accuracy", f"'{HOSTILE}", "c.jsonl", "4", "0.000000", "-50.000000"]
    assert r"| =1\|\<b\>\_\$\\x% |" in Path("out/comparison.md").read_text()
    assert r"=1\textbar{}\textless{}b\textgreater{}\_\$\textbackslash{}x\% &" in Path("out/comparison.tex").read_text()
    assert "<b>" not in Path("out/report.html").read_text()
    with pytest.raises(UserError, match="as --questions"):
        results("a.csv", "b.jsonl")


@given(st.text())
def test_no_text_adds_a_row_or_a_column(text):
    table = Table("Title", ["a", "b"], [[text, "1"]], 1)
    assert len(str(table).splitlines()) == 3
    assert table.markdown().splitlines()[4].replace("\\\\", "").replace("\\|", "").count("|") == 3
    assert table.latex().splitlines()[5].replace("\\&", "").count("&") == 1


def test_runs_of_format_1_find_their_questions_and_refuse_changed_ones(tmp_path, capsys):
    shutil.copytree(ROOT / "tests/data/format_1_runs", tmp_path, dirs_exist_ok=True)
    for config in tmp_path.glob("*/config.yaml"):
        config.write_text(config.read_text().replace("/old", str(tmp_path)))
    Path("data").mkdir()
    rows = read_jsonl(write_tiny_questions(tmp_path / "data"))
    adqa_ensemble.main(["--scores", "answer", "answer_copy", "--out", "new"])
    found = results("gdpo", "answer", "ensemble", "new")
    assert [row["mean"] for row in found.values()] == pytest.approx([0, 100 / 6, 100 / 6, 100 / 6])
    write_jsonl("data/other.jsonl", [rows[0] | {"question": "Who?"}, *rows[1:]])
    with pytest.raises(UserError, match="q0 is another row"):
        results("gdpo", "answer", "--questions", "data/other.jsonl")
    os.replace("data/other.jsonl", "data/questions.jsonl")
    with pytest.raises(UserError, match="has changed or is gone"):
        results("ensemble", "new")
    results("gdpo", "answer", "--questions", "data/questions.jsonl")
    assert "may not be those that were given" in capsys.readouterr().out


def test_retrieval_is_paired_by_query(tmp_path):
    shutil.copytree(ROOT / "tests/data/format_1_moments", tmp_path, dirs_exist_ok=True)
    write_jsonl("none.jsonl", [row | {"pred_relevant_windows": []} for row in read_jsonl("found/predictions.jsonl")])
    found = results("none.jsonl", "found")
    assert [found[name, "", "found"]["difference"] for name in ("R1@0.5", "R1@0.7", "mAP")] == [50, 50, 45]


def test_each_reward_is_compared_and_each_report_shows_its_groups(tmp_path):
    clips = [write_noise(tmp_path / f"{n}.wav", 0.5, seed=n) for n in range(2)]
    rows = [{"id": n, "prompt": "Say <b>it.", "audios": clips[:n], "task": f"{n} clips"} for n in range(3)]
    files = {"a": rows, "b": rows[::-1], "c": rows[:2]}
    rewards = {
        "sum": lambda completion_ids, **_: [sum(ids) % 7 for ids in completion_ids],
        "first": lambda completion_ids, **_: [ids[0] % 2 for ids in completion_ids],
    }
    summaries = {}
    for seed, (name, own) in enumerate(files.items()):
        file = write_jsonl(tmp_path / f"{name}.jsonl", own)
        usual = {"steps": 2, "questions_per_step": 2, "sampling": Sampling(4, 3), "rewards": {"sum": 1, "first": 1}}
        settings = GdpoTrainSettings(model=MODEL, train=file, dev=file, out=name, seed=seed, **usual)
        summaries[name] = train(settings, rewards)["rewards"]["rewards"]
    found = results("a", "b")
    for name in rewards:
        assert [found[name, "", run]["mean"] for run in "ab"] == [summaries[run][name]["after"] for run in "ab"]
    assert found["sum", "2 clips", "b"]["rows"] == 1
    assert b"seed,0,1\r\n" in Path("out/settings.csv").read_bytes()
    assert "<figcaption>reward/first" in Path("out/report.html").read_text()
    with pytest.raises(UserError, match="the id 2 is in only one"):
        compare.main(["a", "c"])

    page = open_in_browser(tmp_path / "a/report.html")
    assert page["text"].startswith("a\n")
    assert all(text in page["text"] for text in ("reward/sum", "reward/first", "Late in the run", "Advantage"))
    assert len(page["group_sounds"]) == sum(int(row["id"]) for row in read_jsonl("a/rollouts.jsonl"))
    assert "b" not in page["tags"]


@given(st.integers(0, 99), st.sampled_from(["vote", "fuse"]), st.sampled_from(["model", "file"]))
def test_an_ensembles_scores_give_its_answers_again(seed, method, branches):
    rng = np.random.default_rng(seed)
    views = [[View([0, 1, 2], rng.normal(size=3).tolist(), 1, int(rng.integers(3))) for _ in "12"] for _ in "mmn"]
    members = [{"q": Scores("q", "xyz", model, own)} for model, own in zip("mmn", views, strict=True)]
    settings = Combining(scores=list("abc"), method=method, branches=branches)
    (row,) = combined_scores(members, settings)
    assert combine([{"q": row}], Combining(scores=["e"], method=method)) == combine(members, settings)


def test_two_runs_of_one_model_can_be_weighed_by_file():
    row = {"id": "q", "model": "m", "choices": ["x", "y"]}
    files = [write_jsonl(f"{n}.jsonl", [row | {"logprobs": own}]) for n, own in enumerate([[0, -1], [-2, 0]])]
    for branches, answer in (("model", "y"), ("file", "x")):
        adqa_ensemble.main(["--scores", *files, "--method", "fuse", "--branches", branches, "--out", branches])
        assert [row["answer"] for row in read_jsonl(f"{branches}/scores.jsonl")] == [answer]
        assert "On 1 of them, a member gave another answer" in Path(branches, "report.html").read_text()


@pytest.mark.parametrize("words", ["--help", "compare a.csv b.csv --questions dev.jsonl"])
def test_a_job_whose_reader_has_gone_ends_quietly_with_its_results_stored(words):
    write_jsonl("dev.jsonl", [{"id": "q", "audio": "a.wav", "question": "?", "choices": ["x", "y"], "answer": "x"}])
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("question,answer\nq,x\n")
    reader, writer = os.pipe()
    os.close(reader)
    command, environment = [sys.executable, "-X", "importtime", "-m", "jobs"], os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([*command, *words.split()], stdout=writer, stderr=subprocess.PIPE, env=environment, text=True)
    os.close(writer)
    assert (done.returncode, "BrokenPipe" in done.stderr) == (0, False)
    assert not {line.split()[-1] for line in done.stderr.splitlines()} & {"torch", "ray"}
    assert len(list(Path().glob("runs/compare/*/results.csv"))) == (words != "--help")
