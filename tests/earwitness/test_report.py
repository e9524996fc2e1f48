from dataclasses import replace

from earwitness.qa.scores import Scores, View
from earwitness.report import write_report
from earwitness.report.qa import answer_sections
from earwitness.runs.folder import Run
from tests.browser import open_in_browser
from tests.helpers import ask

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
