import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from earwitness.errors import UserError
from earwitness.models.engine import Completion
from earwitness.qa.replies import read_reply
from earwitness.qa.rewards import Attempt, Rewards
from earwitness.rl.advantages import gdpo_advantages
from tests.helpers import ask

WEIGHTS = np.array([1, 0.5])


def attempt(text):
    question = ask(gold=1, id="q7")
    return Attempt(question, Completion((1,), (0.0,)), text, read_reply(text, question.texts), cut_off=False)


def test_the_known_advantages():
    rewards = np.array([[1, 0, 0, 0, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1, 1, 1]], float).T.reshape(2, 4, 2)
    wanted = [2.124162, -0.303452, -0.303452, -1.517258, 0, 0, 0, 0]
    np.testing.assert_allclose(gdpo_advantages(rewards, WEIGHTS).ravel(), wanted, rtol=0, atol=1e-6)


@given(
    arrays(float, st.tuples(st.integers(1, 4), st.integers(1, 9), st.just(2)), elements=st.sampled_from([0, 0.2, 1]))
)
def test_flat_groups_get_exact_zeros_and_the_rest_stay_bounded(rewards):
    rewards[0] = [0.2, 0.35]
    advantages = gdpo_advantages(rewards, WEIGHTS)
    assert (advantages[0] == 0).all()
    assert np.abs(advantages).max() <= np.sqrt(advantages.size)
    np.testing.assert_allclose(advantages.sum(axis=1), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("texts", "earned"),
    [
        (["B", " (B).\n", "**B**", "<think>A? C?</think>\n\nB", "<answer>B</answer>"], [1, 1]),
        (["A"], [0, 1]),
        (["rain", "Answer: B", "B. rain", "It is (B), I think."], [1, 0]),
        (["", "E", "A or B", "B B B, A", "<think>B", "dog, rain"], [0, 0]),
    ],
)
def test_accuracy_reads_any_reply_and_format_wants_one_letter(texts, earned):
    values = Rewards({"accuracy": 1, "format": 0.5})([list(map(attempt, texts))])
    assert values.tolist() == [[earned] * len(texts)]


@pytest.mark.parametrize("value", ["None", "float('nan')", "float('inf')", "'1'"])
def test_a_reward_that_is_no_number_stops_the_run_by_name(tmp_path, value):
    (tmp_path / "mine.py").write_text(f"def odd(attempt): return {value}")
    with pytest.raises(UserError, match=r"mine\.py:odd gave .* q7"):
        Rewards({f"{tmp_path}/mine.py:odd": 1})([[attempt("A")]])


@pytest.mark.parametrize("name", ["acuracy", "no.such.module:f", "tests.helpers:absent", "absent.py:f"])
def test_an_unknown_reward_is_named(name):
    with pytest.raises(UserError, match=name):
        Rewards({name: 1})
