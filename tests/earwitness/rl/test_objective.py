import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from earwitness.models.engine import Completion
from earwitness.models.lora import Lora
from earwitness.rl.examples import micro_batches
from earwitness.rl.loss import policy_loss
from earwitness.rl.objective import ObjectiveSettings, advantages_of, has_advantage, to_examples
from earwitness.rl.rollouts import Group, Rollout
from tests.helpers import CLIPS, assert_close, gradient, plain_logprobs
from tests.rollouts import row

WEIGHTS, MAX_TOKENS = np.array([1, 0.5]), 6
REWARDS = np.array(
    [[[1, 1], [0, 1], [0, 0.5], [0.25, 0]], [[0.2, 1]] * 4, [[1, None], [None, None], [0, 1], [0.5, 0]]], float
)
LENGTHS = [[2, 5, 6, 3], [1, 6, 2, 4], [6, 2, 4, 1]]
# What TRL 1.21's GRPOTrainer gave for this batch, with the settings that docs/rewards.md lists. A slope is the gradient
# of its loss by the log-prob of any one token of a completion, without and with `mask_truncated_completions`.
TRL = {
    "gdpo": {
        "advantages": [2.3311465, -0.3395603, -0.9996078, -0.9919786, 0, 0, 0, 0, 1.263906, 0, -0.8170215, -0.4468844],
        "slopes": [-0.0971311, 0.0056593, 0.0138834, 0.027555, 0, 0, 0, 0, -0.0175542, 0, 0.0170213, 0.0372404],
        "masked": [-0.0971311, 0.0056593, 0, 0.027555, 0, 0, 0, 0, 0, 0, 0.0170213, 0.0372404],
    },
    "grpo": {
        "advantages": [1.470047, -0.2100067, -0.6300201, -0.6300201, 0, 0, 0, 0, 1.1543007, 0, -0.5771505, -0.5771505],
        "slopes": [-0.061252, 0.0035001, 0.0087503, 0.0175006, 0, 0, 0, 0, -0.016032, 0, 0.012024, 0.0480959],
        "masked": [-0.061252, 0.0035001, 0, 0.0175006, 0, 0, 0, 0, 0, 0, 0.012024, 0.0480959],
    },
    "dr_grpo": {
        "advantages": [0.875, -0.125, -0.375, -0.375, 0, 0, 0, 0, 0.3333333, 0, -0.1666667, -0.1666667],
        "slopes": [-0.0121528, 0.0017361, 0.0052083, 0.0052083, 0, 0, 0, 0, -0.0046296, 0, 0.0023148, 0.0023148],
        "masked": [-0.0121528, 0.0017361, 0, 0.0052083, 0, 0, 0, 0, 0, 0, 0.0023148, 0.0023148],
    },
    "dapo": {
        "advantages": [1.470047, -0.2100067, -0.6300201, -0.6300201, 0, 0, 0, 0, 1.1543007, 0, -0.5771505, -0.5771505],
        "slopes": [-0.0350011, 0.0050002, 0.0150005, 0.0150005, 0, 0, 0, 0, -0.0274833, 0, 0.0137417, 0.0137417],
        "masked": [-0.061252, 0.0087503, 0, 0.0262508, 0, 0, 0, 0, 0, 0, 0.0240479, 0.0240479],
    },
}


def groups_of(family, lengths):
    def rollout(place, length):
        return Rollout(row(), Completion(tuple(range(place, place + length)), (-1,) * length), "", length == MAX_TOKENS)

    return [
        Group(family.prompt(f"{number}?", CLIPS[0].cropped(1)), [rollout(*pair) for pair in enumerate(group)])
        for number, group in enumerate(lengths)
    ]


@pytest.mark.parametrize("mask", [False, True])
@pytest.mark.parametrize("name", TRL)
def test_advantages_and_the_gradient_are_trls(family, network, adapter, name, mask):
    settings, lora = ObjectiveSettings(name, mask_truncated=mask, max_tokens=MAX_TOKENS), Lora(network, adapter)
    groups, advantages = groups_of(family, LENGTHS), advantages_of(REWARDS, WEIGHTS, settings)
    np.testing.assert_allclose(advantages.ravel(), TRL[name]["advantages"], rtol=0, atol=1e-5)
    sampled = [(group.prompt, rollout.completion.ids) for group in groups for rollout in group.rollouts]
    wanted = sum(
        slope * plain_logprobs(network, prompt, ids)[range(len(ids)), ids].sum()
        for slope, (prompt, ids) in zip(TRL[name]["masked" if mask else "slopes"], sampled, strict=True)
        if slope
    )
    examples, objective = to_examples(groups, advantages, settings, stale=False)
    assert [example.prompt for example in examples] == [groups[0].prompt, groups[2].prompt]
    parts = [gradient(policy_loss(network, some, objective)[0], lora) for some in micro_batches(examples, 1)]
    assert_close(sum(parts), gradient(wanted, lora))


def test_a_divisor_overrides_that_of_the_name(family):
    groups = groups_of(family, [[2, 5]])
    settings = [ObjectiveSettings("dapo", divisor) for divisor in (None, "completion", "constant")]
    assert [to_examples(groups, np.array([[1, -1]]), s, False)[1].length for s in settings] == [3.5, None, 512]


def test_a_kl_term_keeps_flat_completions_but_not_masked_ones(family):
    settings = ObjectiveSettings(mask_truncated=True, kl_weight=0.1)
    (example,), objective = to_examples(groups_of(family, [[2, 6, 3]]), np.zeros((1, 3)), settings, stale=True)
    assert [len(target.ids) for target in example.targets] == [2, 3]
    assert (objective.completions, objective.stale, objective.kl_weight) == (3, True, 0.1)


@pytest.mark.parametrize(
    ("advantages", "settings"),
    [([0, 0], ObjectiveSettings()), ([1, -1], ObjectiveSettings("dapo", mask_truncated=True, kl_weight=0.1))],
)
def test_a_step_with_nothing_to_learn_still_measures_its_gap(family, network, adapter, advantages, settings):
    lora = Lora(network, adapter)
    loss, sums = policy_loss(
        network, *to_examples(groups_of(family, [[6, 6]]), np.array([advantages]), settings, False)
    )
    assert not gradient(loss, lora).any()
    assert sums["gap"] > 0


def test_a_group_has_an_advantage_if_an_unmasked_completion_does():
    tied, flat, plain = [[1, 0], [0, 2], [0.5, 1]], [[0.2, 1]] * 3, [[1, 0], [0, 0], [0.5, 0]]
    rewards, truncated = np.array([tied, flat, plain]), np.array([[False] * 3] * 2 + [[True, True, False]])
    assert has_advantage(rewards, WEIGHTS, truncated, ObjectiveSettings()).tolist() == [True, False, True]
    assert not has_advantage(rewards, WEIGHTS, truncated, ObjectiveSettings("grpo", mask_truncated=True)).any()


SHAPES = st.tuples(st.integers(1, 20), st.integers(2, 9), st.just(2))


@given(arrays(float, SHAPES, elements=st.sampled_from([0, 0.2, 1, -7.3, np.nan])), st.sampled_from(list(TRL)))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_flat_groups_get_exact_zeros_and_every_group_is_centred(rewards, name):
    rewards[0] = [0.2, 0.35]
    advantages = advantages_of(rewards, WEIGHTS, ObjectiveSettings(name))
    assert not advantages[0].any()
    assert not advantages[np.isnan(rewards).all(axis=-1)].any()
    np.testing.assert_allclose(advantages.sum(axis=1), 0, atol=1e-9)


@given(arrays(float, SHAPES, elements=st.floats(-10, 10)))
def test_gdpo_is_the_plain_formula_to_the_bit(rewards):
    scores = (rewards - rewards.mean(axis=1, keepdims=True)) / (rewards.std(axis=1, ddof=1, keepdims=True) + 1e-4)
    combined = np.where(np.ptp(rewards, axis=1, keepdims=True) > 0, scores, 0) @ WEIGHTS
    assert (advantages_of(rewards, WEIGHTS, ObjectiveSettings()) == combined / (combined.std(ddof=1) + 1e-4)).all()
