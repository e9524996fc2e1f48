"""The verdict on accuracy: whether training helped, and whether the model listens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.qa.questions import Question
from earwitness.qa.scores import Scores
from earwitness.qa.submission import is_right
from earwitness.rl.verdict import LEAKS_SHOWN, cluster, find_leaks, paired_interval


@dataclass(frozen=True)
class Verdict:
    """Accuracies are in percent of the dev questions, and differences in points."""

    questions: int
    chance: float
    after: float
    silence: float
    audio_interval: tuple[float, float]
    """The 95% interval of `after - silence`."""
    unparsed: float
    """The percentage with no parsed letter. The top letter score answered those."""
    heard_in_training: int
    """Dev questions whose audio is also in the training set, under any name."""
    before: float | None = None
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None
    leaks: Sequence[tuple[str, str]] = ()
    """The first few of those questions' ids, each with that of a training question on the same audio."""

    def __str__(self) -> str:
        lines = [f"Verdict on {self.questions} dev questions (chance is {self.chance:.1f}%)"]
        if self.before is not None:
            lines.append(f"  before training   {self.before:5.1f}%")
        lines.append(f"  after training    {self.after:5.1f}%")
        lines.append(f"  audio silenced    {self.silence:5.1f}%")
        if self.gain_interval:
            low, high = self.gain_interval
            lines.append(f"  gain              {self.gain:+5.1f} points, 95% interval {low:+.1f} to {high:+.1f}")
            unclear = "This dev set cannot tell the change from noise."
            lines.append("Training helped." if low > 0 else "Training made it worse." if high < 0 else unclear)
        if self.audio_interval[0] > 0:
            lines.append("The answers depend on the audio.")
        else:
            lines.append("The model does no better with the audio than with silence, beyond noise.")
        if self.unparsed:
            lines.append(f"{self.unparsed:.1f}% of replies gave no valid letter; letter scores answered those.")
        if self.heard_in_training:
            lines.append(f"{self.heard_in_training} dev questions use training clips, which flatters these figures.")
            lines += [f"  {dev} has the audio of training question {train}" for dev, train in self.leaks]
        return "\n".join(lines)


def judge(
    dev: Sequence[Question],
    train: Sequence[Question],
    before: Sequence[Scores] | None,
    after: Sequence[Scores],
    silenced: Sequence[Scores],
) -> Verdict:
    clusters, leaks = list(map(cluster, dev)), find_leaks(dev, train)
    right, deaf = hits(dev, after), hits(dev, silenced)
    start = hits(dev, before) if before else None
    return Verdict(
        questions=len(dev),
        chance=100 * float(np.mean([len(question.gold) / len(question.choices) for question in dev])),
        after=percent(right),
        silence=percent(deaf),
        audio_interval=interval_in_points(right - deaf, clusters),
        unparsed=percent(np.array([all(view.choice is None for view in row.views) for row in after])),
        heard_in_training=len(leaks),
        before=None if start is None else percent(start),
        gain=None if start is None else percent(right - start),
        gain_interval=None if start is None else interval_in_points(right - start, clusters),
        leaks=leaks[:LEAKS_SHOWN],
    )


def hits(questions: Sequence[Question], scores: Sequence[Scores]) -> np.ndarray:
    return np.array([is_right(q, row.answer) for q, row in zip(questions, scores, strict=True)], int)


def percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())


def interval_in_points(differences: np.ndarray, clusters: Sequence[str]) -> tuple[float, float]:
    low, high = paired_interval(differences, clusters)
    return 100 * low, 100 * high
