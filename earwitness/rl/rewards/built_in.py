"""The built-in rewards. Each scores one rollout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from earwitness.errors import UserError, require
from earwitness.rl.rewards import text, times
from earwitness.rl.rewards.judge import Judge
from earwitness.rl.rewards.settings import RUBRIC, RewardSettings
from earwitness.rl.rollouts import Rollout
from earwitness.rl.samples import Sample

_PATTERN_SECONDS = 10.0


@dataclass(frozen=True)
class BuiltIn:
    score: Callable[[Rollout], float]
    lacks: Callable[[Sample], str | None] = lambda _: None
    """What it needs that a row does not have, and the fix."""
    slow: bool = False
    """Whether it waits for a server, so that its calls are worth running at once."""


def _lacks_reference(sample: Sample) -> str | None:
    if sample.reference is None:
        return "a reference. Give the row a `solution`, or end its messages with the assistant's reply."
    return None


def _lacks_times(sample: Sample) -> str | None:
    if times.windows_in(text.answer_of(sample.reference or "")):
        return None
    return "a reference with a start and a later end. Give the row a `solution` such as [1.5, 4], in seconds."


def _nearest(compare: Callable[[str, str], float], _: RewardSettings) -> BuiltIn:
    def score(rollout: Rollout) -> float:
        answer = text.answer_of(rollout.text)
        return max(compare(answer, reference) for reference in text.alternatives(rollout.sample.reference or ""))

    return BuiltIn(score, _lacks_reference)


def _iou(_: RewardSettings) -> BuiltIn:
    def score(rollout: Rollout) -> float:
        return times.iou(text.answer_of(rollout.text), text.answer_of(rollout.sample.reference or ""))

    return BuiltIn(score, _lacks_times)


def _pattern(settings: RewardSettings) -> BuiltIn:
    import regex  # Unlike `re`, it can give up on a match that backtracks without end.

    require(settings.pattern, "The reward `pattern` needs a regular expression. Give --reward.pattern.")
    try:
        pattern = regex.compile(settings.pattern, regex.DOTALL)
    except regex.error as error:
        raise UserError(f"reward.pattern is no regular expression ({error}). Correct it.") from error
    seconds = min(settings.timeout, _PATTERN_SECONDS)

    def score(rollout: Rollout) -> float:
        try:
            return float(pattern.fullmatch(rollout.text.strip(), timeout=seconds) is not None)
        except TimeoutError:
            raise UserError(f"matching took over {seconds:g} s. Rid reward.pattern of nested repeats.") from None

    return BuiltIn(score)


def _length(settings: RewardSettings) -> BuiltIn:
    """DAPO's soft overlong punishment."""
    limit = settings.length_limit or 0
    require(limit, "The reward `length` needs a limit in tokens. Give --reward.length_limit.")
    buffer = limit / 5 if settings.length_buffer is None else settings.length_buffer
    require(buffer <= limit, f"reward.length_buffer must be at most the limit of {limit} tokens.")

    def score(rollout: Rollout) -> float:
        excess = len(rollout.completion.ids) - (limit - buffer)
        return 0.0 if excess <= 0 else -excess / max(buffer, excess)

    return BuiltIn(score)


def _judge(settings: RewardSettings) -> BuiltIn:
    """A rubric of the user's own may need no reference."""
    judge = Judge(settings)
    return BuiltIn(judge, _lacks_reference, slow=True) if settings.judge_rubric == RUBRIC else BuiltIn(judge, slow=True)


BUILT_IN: dict[str, Callable[[RewardSettings], BuiltIn]] = {
    "wer": partial(_nearest, text.word_accuracy),
    "cer": partial(_nearest, text.character_accuracy),
    "exact_match": partial(_nearest, text.exact_match),
    "chrf": partial(_nearest, text.chrf),
    "iou": _iou,
    "pattern": _pattern,
    "length": _length,
    "judge": _judge,
}
