import base64
import re
from dataclasses import replace

import pytest

from earwitness.qa.scores import Scores, View
from earwitness.report import write_report
from earwitness.report.media import curves, players
from earwitness.report.qa import answer_sections
from earwitness.report.training import training_sections
from earwitness.rl.task import Task
from earwitness.runs.folder import Run
from tests.browser import open_in_browser
from tests.helpers import CLIPS, ask, write_jsonl

HOSTILE = "<script>x()</script><b>{{ 7 * 7 }} $\\bad{"


def answered(question, choice, order=(0, 1)):
    logprobs = [-0.1 if index == choice else -2.4 for index in range(2)]
    return Scores(question.id, question.choices, "m", [View(order, logprobs, 1.0, choice, HOSTILE)])


def test_accuracy_letter_bias_and_worst_cases():
    questions = [ask(["x", "y"], id="a", kind="k"), ask(["x", "y"], id="b", text="How many speakers talk?")]
    sections = answer_sections(questions, [answered(questions[0], 0), answered(questions[1], 1, order=(1, 0))])
    assert {row["name"]: row["accuracy"] for row in sections["accuracies"]["route"]} == {
        "none": 100,
        "speaker_turns": 0,
    }
    assert [(row["given"], row["gold"]) for row in sections["letters"]] == [(100, 50), (0, 50)]
    assert [case["question"].id for case in sections["cases"]] == ["b"]


def test_users_text_stays_text_in_a_browser_and_the_clip_plays(tmp_path):
    question = replace(ask([HOSTILE, "y"], text=HOSTILE, id=HOSTILE, kind=HOSTILE), hint=HOSTILE)
    write_report(Run(str(tmp_path), tmp_path), HOSTILE, **answer_sections([question], [answered(question, 1)]))
    page = open_in_browser(tmp_path / "report.html")
    assert page["text"].count(HOSTILE) == 7
    assert not {"script", "b"} & set(page["tags"])
    assert abs(page["sounds"][0] - question.clip.seconds) < 0.2


def test_a_stopped_run_says_so_and_a_reservoirs_repeat_plays_its_own_rows_audio(tmp_path):
    rows = [ask(id="a", clip=CLIPS[0].cropped(1)), ask(id="a+", text="Who?", clip=CLIPS[0].cropped(2))]
    completions = [{"text": f"<{n}>", "cut_off": False, "rewards": {"r": None}, "advantage": n} for n in range(11)]
    group = {"step": 1, "id": "a++", "question": rows[0].text, "choices": ["x", "y"], "completions": completions}
    write_jsonl(tmp_path / "rollouts.jsonl", [group])
    run = Run(str(tmp_path), tmp_path)
    task = Task(family=None, train=rows, dev=rows, rewards=None, settings=None, max_tokens=1)
    sections = training_sections(run, task, {"stopped": True, "steps": 1}, [{"step": 1, "reward/r": 0.5}])
    ((shown,),) = sections["groups"].values()
    assert shown["audio"] == players(rows[0].clips)
    assert ([own["advantage"] for own in shown["completions"]], shown["left_out"]) == ([10, 9, 8, 7, 3, 2, 1, 0], 3)
    write_report(run, "Training", **sections)
    assert "stopped after step 1" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("steps", [[1], [1, 2], [0, 1, 2, 3]])
def test_steps_are_whole_numbers(steps):
    (uri,) = curves([{"step": step, "loss": 0.5} for step in steps], ["loss"]).values()
    labels = re.findall(r">([^<]+)</text>", base64.b64decode(uri.partition(",")[2]).decode())
    assert labels[: labels.index("step")] == list(map(str, steps))
