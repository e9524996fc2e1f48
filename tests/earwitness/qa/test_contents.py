"""Questions, rewards and models are known by their content."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.data.audio import Clip
from earwitness.models.sources import Source
from earwitness.qa import contents
from earwitness.qa.scores import Scores, View, mean_logprobs
from earwitness.qa.verdict import judge
from earwitness.report.qa import answer_sections
from tests.helpers import CLIPS, ask, copy_model


@pytest.mark.parametrize(
    "change",
    [
        *({name: "other"} for name in ("id", "text", "source", "kind", "reasoning", "group")),
        *({"choices": ("dog", "rain")}, {"gold": frozenset({1})}, {"clip": replace(CLIPS[0], digest=CLIPS[1].digest)}),
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_column_and_the_sound_count(change):
    assert contents.of_questions([replace(ask(), **change)]) != contents.of_questions([ask()])


def test_a_clips_name_does_not_count(tmp_path):
    renamed = Clip.probe(shutil.copy(CLIPS[0].path, f"{tmp_path}/renamed.flac"))
    assert contents.of_questions([ask(clip=renamed, place="line 9")]) == contents.of_questions([ask()])


def test_every_byte_of_a_model_counts_and_its_place_does_not(tmp_path):
    folder = copy_model(tmp_path)
    weights = bytearray(40 << 20)
    seen = []
    for name in ("more.safetensors", "more.safetensors", "merges.txt", "chat_template.jinja"):
        weights[(2 << 20) + 1] += 1  # Format 1 did not sample this byte.
        (folder / name).write_bytes(weights if name.endswith("tensors") else b"text")
        seen.append(Source.find(str(folder)).digest)
    assert len(set(seen)) == 4
    assert Source.find(str(folder.rename(tmp_path / "moved"))).digest == seen[-1]


def test_the_verdict_names_dev_clips_that_are_copies_of_training_clips(tmp_path):
    copy = Clip.probe(shutil.copy(CLIPS[0].path, f"{tmp_path}/other_name.flac"))
    dev = [ask(id="copied", clip=copy), ask(id="new", clip=CLIPS[1])]
    scores = [Scores(q.id, q.choices, "m", [View(range(4), [-1] * 4, 1.0, 0)]) for q in dev]
    verdict = judge(dev, [ask(id="t1")], None, scores, scores)
    assert (verdict.heard_in_training, verdict.leaks) == (1, [("copied", "t1")])
    assert "1 dev questions use training clips" in str(verdict)
    assert "copied has the audio of training question t1" in str(verdict)


@given(st.lists(st.tuples(*[st.floats(-30, 0)] * 4), min_size=1, max_size=5))
def test_the_probabilities_of_several_views_add_to_1_and_keep_their_ratios(rows):
    views = [View(range(4), (row - np.logaddexp.reduce(row)).tolist(), 1.0, 1) for row in np.array(rows)]
    logprobs = Scores("q", ask().choices, "m", views).to_record()["logprobs"]
    assert np.exp(logprobs).sum() == pytest.approx(1)
    assert np.ptp(logprobs - mean_logprobs(views)) < 1e-9


def test_the_reports_percentages_add_to_100():
    views = [View(range(4), np.log(np.roll([0.91, 0.03, 0.03, 0.03], n)).tolist(), 1.0, 1) for n in range(4)]
    (case,) = answer_sections([ask()], [Scores("q", ask().choices, "m", views)])["cases"]
    assert [choice["percent"] for choice in case["choices"]] == pytest.approx([25] * 4)
