from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.runs.trials import Trial
from tune_spaces import sfa
from tune_spaces.bayesian import propose
from tune_spaces.space import grid, read_space, vary
from tune_spaces.stored import StoredSweep, cross_validate, deal_folds

SETTINGS = sfa.Settings(train="t", dev="d")


def read(written):
    return read_space(written, SETTINGS, ["sfabd", "optimizer", "batch"])


def test_a_stepped_range_has_both_ends_and_no_rounding_dust():
    points = grid(read({"sfabd.halve": {"low": 0, "high": 0.3, "step": 0.1}, "batch": [2, 4]}))
    assert [tuple(point.values()) for point in points] == [(h, b) for h in (0, 0.1, 0.2, 0.3) for b in (2, 4)]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"sfabd.halfe": [1]}, "sfabd.halfe, which is no setting"),
        ({"out": ["x"]}, "cannot vary out"),
        ({"batch": [1.5]}, "batch cannot be 1.5"),
        ({"sfabd.encoder": ["vit"]}, "sfabd.encoder cannot be 'vit'"),
        ({"sfabd.halve": {"low": 0, "high": 2}}, "must be from 0 to 1"),
        ({"sfabd.halve": {"min": 0, "max": 1}}, "give sfabd.halve a list of values, or"),
        ({"sfabd.halve": {"low": 0, "high": 1, "log": True}}, "needs low above 0"),
        ({"sfabd.halve": {"low": 0, "high": 1, "step": 1e-12}}, "the limit is 2000"),
        ({"sfabd.halve": {"low": 0, "high": 1}}, "Give a step to sfabd.halve"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(written, message):
    with pytest.raises(UserError, match=message):
        grid(read(written))


def test_optuna_takes_any_setting_repeats_itself_and_closes_in_on_the_best():
    rate = {"low": 1e-5, "high": 1e-1, "log": True}
    space = read({"optimizer.learning_rate": rate, "batch": {"low": 2, "high": 9}, "sfabd.diagonals": [[4], [4, 2]]})
    late = []
    for settings in (replace(SETTINGS, seed=seed) for seed in range(4)):
        trials = []
        for number in range(30):
            point = propose(space, settings, trials)
            miss = abs(np.log10(vary(settings, point).optimizer.learning_rate) + 2)
            trials.append(Trial(number, point, "complete", [{"score": -miss}]))
        late += [trial.score for trial in trials[-10:]]
    assert propose(space, settings, trials[:12]) == trials[12].point
    assert {vary(settings, trial.point).sfabd.diagonals for trial in trials} == {(4,), (4, 2)}
    assert np.median(late) > -0.6  # At random it would be -1.


@given(st.integers(0, 1000))
def test_cross_validation_equals_its_plain_twin_and_keeps_a_recording_in_one_fold(seed):
    rng = np.random.default_rng(seed)
    hits, recordings = rng.integers(0, 2, (7, 40)), np.r_[0:5, rng.integers(0, 12, 35)]
    folds = deal_folds(range(40), lambda item: str(recordings[item]), StoredSweep(seed=seed))
    assert sum(len(set(recordings[fold])) for fold in folds) == len(set(recordings))
    plain = sum(hits[np.delete(hits, fold, axis=1).sum(axis=1).argmax(), fold].sum() for fold in folds) / 40
    means = np.array([hits[:, fold].mean(axis=1) for fold in folds]).T
    assert cross_validate(means, np.array(list(map(len, folds)))) == pytest.approx(plain)
