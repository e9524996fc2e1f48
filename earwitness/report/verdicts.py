"""A training run's verdicts in words, for the terminal and the report alike."""

from typing import Any

from earwitness.qa.verdict import Verdict
from earwitness.rl.verdict import NOTHING_LEARNED, RewardVerdict


def describe_verdicts(summary: dict[str, Any]) -> str:
    parts = []
    if "rewards" in summary:
        rewards = RewardVerdict.from_record(summary["rewards"])
        # With choices, the verdict on accuracy draws the conclusions.
        parts.append(rewards.table() if "verdict" in summary else str(rewards))
    if "verdict" in summary:
        parts.append(str(Verdict(**summary["verdict"])))
    if summary.get("steps_with_an_advantage") == 0:
        parts.append(NOTHING_LEARNED)
    return "\n".join(parts)
