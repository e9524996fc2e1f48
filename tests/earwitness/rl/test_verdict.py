import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.data.audio import Clip
from earwitness.models.prompt import Message
from earwitness.rl.samples import Sample
from earwitness.rl.verdict import judge_rewards, paired_interval


def samples(*sounds):
    clips = ([Clip(name, 1600, digest=name) for name in own] for own in sounds)
    return [Sample(f"r{n}", (Message("user", (*own, "?")),)) for n, own in enumerate(clips)]


def test_the_interval_of_a_continuous_reward_covers_the_true_gain_in_clustered_rows():
    rng, clusters, covered = np.random.default_rng(0), np.repeat(range(40), 3), 0
    for _ in range(400):
        low, high = paired_interval(0.1 + rng.normal(0, 0.2, 40)[clusters] + rng.normal(0, 0.05, 120), clusters)
        covered += low < 0.1 < high
    assert 0.92 < covered / 400 < 0.99


@given(st.floats(0.01, 100), st.floats(-100, 100))
def test_the_verdict_follows_a_rewards_scale_and_not_its_offset(scale, offset):
    before, after = np.random.default_rng(0).random((2, 30, 1))
    dev = samples(*[""] * 30)
    plain, moved = (
        judge_rewards(["r"], dev, [], a * before + b, a * after + b, None, 0).rewards["r"]
        for a, b in ((1, 0), (scale, offset))
    )
    np.testing.assert_allclose(moved.gain_interval, scale * np.array(plain.gain_interval), rtol=1e-6, atol=1e-9)


def test_each_reward_is_judged_on_the_rows_that_it_applies_to():
    dev, ones = samples(*"abcdefghijklmnopqrst"), np.ones(20)
    some = np.where(np.arange(20) < 15, 1, np.nan)
    before, after, silence = (np.stack([x * ones, y * some, np.nan * ones], 1) for x, y in ((0, 1), (1, 0), (0, 0)))
    verdict = judge_rewards(["up", "down", "never"], dev, samples("zc"), before, after, silence, truncated=0.25)
    assert list(verdict.rewards) == ["up", "down"]
    assert (verdict.rewards["down"].gain, verdict.rewards["up"].silence) == (pytest.approx(-1), 0)
    for said in ("raised up, and lowered down.", "silence lowers up.", "25.0%", "r2 has the audio of training row r0"):
        assert said in str(verdict)
