import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from earwitness.models.engine import Completion
from earwitness.qa.prompts import PromptSettings
from earwitness.qa.rewards import CHOICE_REWARDS, as_attempt
from earwitness.qa.samples import as_sample
from earwitness.rl.advantages import gdpo_advantages
from earwitness.rl.rewards import Rewards
from earwitness.rl.rollouts import Rollout
from tests.helpers import ask

WEIGHTS = np.array([1, 0.5])


def rollout(text):
    return Rollout(as_sample(ask(gold=1, id="q7"), PromptSettings()), Completion((1,), (0.0,)), text, truncated=False)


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
    rewards = Rewards({"accuracy": 1, "format": 0.5}, functions=CHOICE_REWARDS, as_single=as_attempt)
    assert rewards([list(map(rollout, texts))]).tolist() == [[earned] * len(texts)]
