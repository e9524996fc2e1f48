import numpy as np
import pytest

from earwitness.data.audio import Clip
from earwitness.qa.scores import Scores, View
from earwitness.qa.verdict import interval_in_points, judge
from tests.helpers import ask


def scores(questions, right):
    """The first `right` questions get their gold choice."""
    views = (View((0, 1, 2, 3), [-1.0] * 4, 1.0, int(n >= right)) for n in range(len(questions)))
    return [Scores(q.id, q.choices, "m", [view]) for q, view in zip(questions, views, strict=True)]


def test_one_question_in_1607_is_called_noise():
    dev = [ask(id=str(n), clip=Clip(f"{n}.wav", 1)) for n in range(1607)]
    verdict = judge(dev, dev[:3], scores(dev, 1119), scores(dev, 1120), scores(dev, 400))
    assert (verdict.before, verdict.after) == pytest.approx((69.633, 69.695), abs=1e-3)
    assert verdict.gain_interval[0] < 0 < verdict.gain_interval[1]
    for sentence in ("cannot tell the change from noise", "depend on the audio", "3 dev questions use training clips"):
        assert sentence in str(verdict)
    worse = str(judge(dev, [], scores(dev, 1119), scores(dev, 900), scores(dev, 899)))
    assert "made it worse" in worse
    assert "no better with the audio" in worse


def test_with_one_question_a_clip_the_interval_is_agresti_and_mins():
    won, lost, size = 30, 12, 200
    centre = (won - lost) / (size + 2)
    margin = 1.959964 * np.sqrt(won + lost + 1 - (won - lost) ** 2 / (size + 2)) / (size + 2)
    differences = np.repeat([1, -1, 0], [won, lost, size - won - lost])
    assert interval_in_points(differences, range(size)) == pytest.approx(
        (100 * (centre - margin), 100 * (centre + margin))
    )


@pytest.mark.parametrize("per_clip", [1, 4])
def test_the_interval_covers_the_true_gain_even_when_a_clips_questions_move_together(per_clip):
    rng, clips = np.random.default_rng(0), np.repeat(np.arange(150), per_clip)
    drawn = (rng.choice([1, -1, 0], 150, p=[0.1, 0.05, 0.85])[clips] for _ in range(1000))
    covered = [low <= 5 <= high for low, high in (interval_in_points(differences, clips) for differences in drawn)]
    assert 0.93 <= np.mean(covered) <= 0.98
