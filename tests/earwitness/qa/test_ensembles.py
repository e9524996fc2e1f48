import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.models.local_engine import TransformersEngine
from earwitness.qa.answering import Answering, answer
from earwitness.qa.ensembles import Combining, branch_weights, combine, read_members
from earwitness.qa.prompts import PromptSettings, letter_ids, make_prompt
from earwitness.qa.scores import Scores, View, vote
from earwitness.qa.views import keeps_order, view_orders
from tests.helpers import CLIPS, ask, plain_logprobs, write_jsonl


def view(choice, logprobs):
    return View(list(range(len(logprobs))), logprobs, 1.0, choice)


def scores_file(path, model, *views, id="q", choices=("x", "y", "z")):
    return write_jsonl(path, [Scores(id, choices, model, views).to_record()])


@given(st.integers(2, 6), st.integers(1, 30))
def test_views_are_the_files_order_then_rotations_then_distinct_shuffles(size, views):
    question = ask("uvwxyz"[:size])
    orders = view_orders(question, views)
    assert orders[0] == tuple(range(size))
    assert len(set(orders)) == len(orders) == min(views, math.factorial(size))
    assert all(sorted(order) == list(range(size)) for order in orders)
    assert all(len(set(at_letter)) == min(views, size) for at_letter in zip(*orders[:size], strict=True))
    assert view_orders(question, views + 3)[: len(orders)] == orders


@pytest.mark.parametrize(
    "choice", ["both A and B", "All of the above", "None of the above.", "A, B and C", "Option 2", "none of these"]
)
def test_choices_that_refer_to_others_keep_their_order(choice):
    assert view_orders(ask(["x", "y", choice]), 5) == [(0, 1, 2)]


@pytest.mark.parametrize("choice", ["A dog and a cat", "C", "both speakers", "A bird above", "none of the speakers"])
def test_ordinary_choices_move(choice):
    assert not keeps_order(ask(["x", choice]))


def test_ten_views_share_one_encoding_and_one_pass_and_equal_ten_separate_passes(family):
    engine, question, tokens, chunks = TransformersEngine(family), ask(clip=CLIPS[2].cropped(20)), [], []
    engine.network.audio_encoder.register_forward_pre_hook(lambda *_: chunks.append(1))
    engine.network.decoder.norm.register_forward_pre_hook(lambda _, x: tokens.append(x[0].shape[1]))
    (scores,) = answer(engine, [question], Answering(PromptSettings(), "scores", views=10))
    assert len(chunks) == len(tokens) == 1
    assert tokens[0] < 10 * len(make_prompt(family, question, PromptSettings()).ids) / 4
    assert len(scores.views) == 10
    for seen in scores.views:
        prompt = make_prompt(family, question.reordered(seen.order), PromptSettings())
        by_letter = plain_logprobs(engine.network, prompt)[0, letter_ids(family, 4)].log_softmax(dim=0)
        np.testing.assert_allclose([seen.logprobs[index] for index in seen.order], by_letter, atol=1e-4)
        assert seen.choice == seen.order[by_letter.argmax()]


def test_a_vote_counts_texts_and_breaks_ties_by_mean_logprob():
    flat, leaning = [-1, -1, -1], [-3, -0.1, -3]
    assert vote("xyx", [view(0, leaning), view(2, leaning), view(1, leaning)]) == "x"
    assert vote("xyz", [view(0, flat), view(1, leaning)]) == "y"
    assert vote("xyz", [view(None, leaning), view(None, leaning), view(2, flat)]) == "z"


def test_fusion_is_the_papers_formula_with_one_branch_for_each_base_model(tmp_path):
    files = [
        scores_file(
            tmp_path / "s1.jsonl", "moss", view(0, [-0.5, -1.5, -9]), view(0, [-1, -2, -9]), view(2, [-99, -99, 0])
        ),
        scores_file(tmp_path / "s2.jsonl", "moss", view(0, [-1.5, -2.5, -9])),
        write_jsonl(
            tmp_path / "other.jsonl", [{"id": "q", "choices": list("xyz"), "model": "qwen", "logprobs": [-3, -1, -9]}]
        ),
    ]
    members = read_members(files)
    assert branch_weights(members, 0.46) == {"moss": 1, "qwen": 0.46}
    fused = (combine(members, Combining(scores=files, method="fuse", weight=w, views=2)) for w in (0.49, 0.51))
    assert [answers["q"] for answers in fused] == ["x", "y"]
    assert combine(members, Combining(scores=files, views=2)) == {"q": "x"}


@pytest.mark.parametrize(
    ("change", "message"), [({"id": "other"}, "the id other is in only one"), ({"choices": "zyx"}, "other choices")]
)
def test_scores_of_different_question_sets_are_refused(tmp_path, change, message):
    change = {key: value if key == "id" else list(value) for key, value in change.items()}
    files = [
        scores_file(tmp_path / f"{n}.jsonl", "m", view(0, [-1, -1, -1]), **more) for n, more in enumerate([{}, change])
    ]
    with pytest.raises(UserError, match=message):
        read_members(files)


@pytest.mark.parametrize("logprobs", [[-1], [-1, float("nan")], None, ["a", "b"]])
def test_a_broken_row_of_scores_is_named(tmp_path, logprobs):
    path = write_jsonl(tmp_path / "s.jsonl", [{"id": 1, "choices": ["x", "y"], "model": "m", "logprobs": logprobs}])
    with pytest.raises(UserError, match="line 1: a row needs"):
        read_members([path])
