"""Whether training helped, and whether the model listens: each reward on dev, before, after and with silence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np

from earwitness.data.audio import Clip

LEAKS_SHOWN = 5
NOTHING_LEARNED = (
    "No group had an advantage, so nothing was learned: the completions of each prompt all earned the same rewards, "
    "or were left out as truncated. Read rollouts.jsonl. A graded reward, a higher temperature or SFT first may help."
)
Interval = tuple[float, float]


class Row(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def clips(self) -> Sequence[Clip]: ...


@dataclass(frozen=True)
class RewardResult:
    """Means over the dev rows that the reward applies to. Intervals are 95%, of paired differences."""

    after: float
    before: float | None = None
    gain: float | None = None
    gain_interval: Interval | None = None
    silence: float | None = None
    audio_interval: Interval | None = None
    """Of `after - silence`."""

    def cells(self) -> str:
        means = "".join(
            f"{'-' if x is None else format(x, '.3f'):>10}" for x in (self.before, self.after, self.silence)
        )
        if not self.gain_interval:
            return means
        return f"{means}{self.gain:>+10.3f}  {self.gain_interval[0]:+.3f} to {self.gain_interval[1]:+.3f}"


@dataclass(frozen=True)
class RewardVerdict:
    rows: int
    rewards: dict[str, RewardResult]
    truncated: float
    """The share of the last replies that reached the limit on tokens."""
    leaked: int
    """Dev rows whose audio is also in the training set, under any name."""
    leaks: Sequence[tuple[str, str]] = ()
    """The first few of those rows' ids, each with that of a training row on the same audio."""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "RewardVerdict":
        rewards = {name: RewardResult(**own) for name, own in record["rewards"].items()}
        return replace(cls(**record), rewards=rewards)

    def table(self) -> str:
        width = max(map(len, [*self.rewards, "reward"]))
        heading = f"  {'reward':<{width}}{'before':>10}{'after':>10}{'silenced':>10}{'gain':>10}  95% interval"
        lines = [f"  {name:<{width}}{result.cells()}" for name, result in self.rewards.items()]
        return "\n".join([f"Rewards of greedy replies to {self.rows} dev rows", heading, *lines])

    def __str__(self) -> str:
        lines = [self.table(), self._change(), self._listening()]
        if self.truncated:
            lines.append(
                f"{self.truncated:.1%} of the replies were truncated. Consider a higher --sampling.max_tokens."
            )
        if self.leaked:
            lines.append(f"{self.leaked} dev rows use training clips, which flatters these figures.")
            lines += [f"  {dev} has the audio of training row {train}" for dev, train in self.leaks]
        return "\n".join(filter(None, lines))

    def _change(self) -> str:
        gains = {name: result.gain_interval for name, result in self.rewards.items() if result.gain_interval}
        raised = ", ".join(name for name, (low, _) in gains.items() if low > 0)
        lowered = ", ".join(name for name, (_, high) in gains.items() if high < 0)
        changes = [f"{verb} {names}" for verb, names in (("raised", raised), ("lowered", lowered)) if names]
        if changes:
            return f"Training {', and '.join(changes)}."
        return "This dev set cannot tell the change from noise." if gains else ""

    def _listening(self) -> str:
        gains = {name: result.audio_interval for name, result in self.rewards.items() if result.audio_interval}
        if helped := ", ".join(name for name, (low, _) in gains.items() if low > 0):
            return f"The replies depend on the audio: silence lowers {helped}."
        return "The model does no better with the audio than with silence, beyond noise." if gains else ""


def judge_rewards(
    names: Sequence[str],
    dev: Sequence[Row],
    train: Iterable[Row],
    before: np.ndarray | None,
    after: np.ndarray,
    silence: np.ndarray | None,
    truncated: float,
) -> RewardVerdict:
    """The arrays are [rows, rewards], with NaN where a reward does not apply."""
    clusters, leaks = np.array([cluster(row) for row in dev]), find_leaks(dev, train)

    def beside(other: np.ndarray | None, column: int) -> tuple[float | None, float | None, Interval | None]:
        """Its mean, and the mean and the interval of `after - other`."""
        if other is None or not (both := ~np.isnan(after[:, column] + other[:, column])).any():
            return None, None, None
        ours, theirs = after[both, column], other[both, column]
        interval = paired_interval(ours - theirs, clusters[both], float(np.ptp([ours, theirs])) or 1.0)
        return float(np.nanmean(other[:, column])), float((ours - theirs).mean()), interval

    results = {}
    for column, name in enumerate(names):
        if not np.isnan(after[:, column]).all():
            deaf, _, audio_interval = beside(silence, column)
            mean = float(np.nanmean(after[:, column]))
            results[name] = RewardResult(mean, *beside(before, column), deaf, audio_interval)
    return RewardVerdict(len(dev), results, truncated, len(leaks), leaks[:LEAKS_SHOWN])


def paired_interval(differences: np.ndarray, clusters: Any, scale: float = 1.0) -> Interval:
    """The 95% interval of the mean of paired differences between values that span `scale`.

    For values of 0 and 1 this is Agresti and Min's interval, which adds half a pair to each of the four outcomes
    and so stays honest when few change. Rows of one cluster succeed together, so their residuals are summed
    before they are squared.
    """
    size, scaled = len(differences) + 2, differences / scale
    centre = scaled.sum() / size
    residuals = np.bincount(np.unique(clusters, return_inverse=True)[1], scaled - centre)
    margin = NormalDist().inv_cdf(0.975) * np.sqrt((residuals**2).sum() + 1 + 2 * centre**2) / size
    return scale * max(-1.0, float(centre - margin)), scale * min(1.0, float(centre + margin))


def cluster(row: Row) -> str:
    """Rows about the same audio are one cluster."""
    return " ".join(sorted(map(_sound, row.clips))) or f"row {row.id}"


def find_leaks(dev: Iterable[Row], train: Iterable[Row]) -> list[tuple[str, str]]:
    """The id of each dev row that has a training clip, and that of the first training row with it."""
    trained: dict[str, str] = {}
    for row in train:
        for clip in row.clips:
            trained.setdefault(_sound(clip), row.id)
    found = ((row.id, [trained[sound] for sound in map(_sound, row.clips) if sound in trained]) for row in dev)
    return [(identifier, others[0]) for identifier, others in found if others]


def _sound(clip: Clip) -> str:
    return clip.digest or clip.path
