import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from earwitness.engine import Completion
from earwitness.errors import UserError
from earwitness.qa.advantages import gdpo_advantages
from earwitness.qa.parsing import parse_choice
from earwitness.qa.rewards import Attempt, Rewards
from tests.helpers import ask

WEIGHTS = np.array([1, 0.5])


def attempt(choice):
    return Attempt(ask(gold=1, id="q7"), Completion((1,), (0.0,)), "text", choice, cut_off=False)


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


def test_built_in_rewards():
    values = Rewards({"accuracy": 1, "format": 0.5})([[attempt(1), attempt(0), attempt(None)]])
    assert values.tolist() == [[[1, 1], [0, 1], [0, 0]]]


@pytest.mark.parametrize("value", ["None", "float('nan')", "float('inf')", "'1'"])
def test_a_reward_that_is_no_number_stops_the_run_by_name(tmp_path, value):
    (tmp_path / "mine.py").write_text(f"def odd(attempt): return {value}")
    with pytest.raises(UserError, match=r"mine\.py:odd gave .* q7"):
        Rewards({f"{tmp_path}/mine.py:odd": 1})([[attempt(0)]])


@pytest.mark.parametrize("name", ["acuracy", "no.such.module:f", "tests.helpers:absent", "absent.py:f"])
def test_an_unknown_reward_is_named(name):
    with pytest.raises(UserError, match=name):
        Rewards({name: 1})


@pytest.mark.parametrize(
    "text",
    [
        *["B", " b\n", "B.", "(B)", "**B**", "Answer: B", "**Answer:** B", "Answer:\nB", "B. rain", "B) A dog"],
        *["The answer is B.", "The correct answer is option (B)", "<answer>B</answer>", "\\boxed{B}", "Option B"],
        *["<think>A? C.</think>\n\nB", "A.</think>C</think>B", "A dog barks.\nB", "A. no\nC. no\nAnswer: B"],
    ],
)
def test_ways_to_say_b(text):
    assert parse_choice(text, 4) == 1


@pytest.mark.parametrize(
    "text",
    [
        *["", "A dog barks", "Answer: A dog barks", "<think>It is B. Answer: B", "<think>B</think>", "E", "AB"],
        *["A or B", "(A) or (B)", "A, B", "A. dog\nB. rain", "A.M. radio", "A-flat", "I think so"],
    ],
)
def test_replies_with_no_answer(text):
    assert parse_choice(text, 4) is None


@given(st.text("AB<>/think .:()\n*answer", max_size=40), st.integers(2, 26))
def test_parsing_gives_a_valid_position_or_none(text, choices):
    assert parse_choice(text, choices) in [None, *range(choices)]
