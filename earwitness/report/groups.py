"""Sampled groups from early and late in a run, with their audio, rewards and advantages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from earwitness.data.audio import Clip
from earwitness.qa.choices import LETTERS
from earwitness.report.media import players
from earwitness.rl.task import Task
from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import ROLLOUTS

GROUPS, COMPLETIONS, CHARACTERS, SECONDS = 2, 8, 1500, 30
"""The most that is shown: groups at each end of the run, a group's completions, a text's length, a group's audio."""
END_SHARE = 0.2


def sampled_groups(run: Run, task: Task) -> dict[str, list[Record]]:
    """From the first and the last fifth of the steps. Groups with an advantage are preferred: they move the model."""
    records = run.read_records(ROLLOUTS)
    if not records:
        return {}
    first, last = records[0]["step"], records[-1]["step"]
    reach = END_SHARE * (last - first)
    ends = {
        "Early in the run": [record for record in records if record["step"] <= first + reach],
        "Late in the run": [record for record in reversed(records) if first < record["step"] >= last - reach],
    }
    return {
        heading: [_group(record, task.train) for record in sorted(own, key=_is_flat)[:GROUPS]]
        for heading, own in ends.items()
        if own
    }


def _is_flat(record: Record) -> bool:
    return not any(completion["advantage"] for completion in record["completions"])


def _group(record: Record, rows: Sequence[Any]) -> Record:
    choices = [f"{letter}. {text}" for letter, text in zip(LETTERS, record.get("choices", ()), strict=False)]
    completions = _completions(record["completions"])
    left_out = completions[COMPLETIONS // 2 : -COMPLETIONS // 2]
    del completions[COMPLETIONS // 2 : -COMPLETIONS // 2]
    return {
        "step": record["step"],
        "id": record["id"],
        "prompt": _shortened("\n".join([record.get("question") or record.get("prompt", ""), *choices])),
        "reference": _shortened(record.get("answer") or record.get("reference") or ""),
        "audio": players(_clips(record, rows), SECONDS),
        "rewards": list(record["completions"][0]["rewards"]),
        "completions": completions,
        "left_out": sum(completion["count"] for completion in left_out),
    }


def _completions(completions: Sequence[Record]) -> list[Record]:
    """The best first, and those that are alike only once."""
    counts = Counter((c["advantage"], c["text"], c["cut_off"], tuple(c["rewards"].values())) for c in completions)
    return [
        {
            "text": _shortened(text),
            "rewards": rewards,
            "advantage": advantage,
            "count": count,
            "remark": ", ".join([f"{count} times"] * (count > 1) + ["truncated"] * truncated),
        }
        for (advantage, text, truncated, rewards), count in sorted(counts.items(), key=lambda item: -item[0][0])
    ]


def _clips(record: Record, rows: Sequence[Any]) -> Sequence[Clip]:
    """A reservoir's repeat has `+` added to its row's id. If that leaves any doubt, nothing is played."""
    key = record["id"]
    alike = [row for row in rows if key.startswith(row.id) and not key.removeprefix(row.id).strip("+")]
    found = [row for row in alike if row.id == key] or [row for row in alike if row.text == record.get("question")]
    return found[0].clips if len(found) == 1 else ()


def _shortened(text: str) -> str:
    """It loses its middle, since a reply's answer is at its end."""
    return text if len(text) <= CHARACTERS else f"{text[: CHARACTERS // 2]} […] {text[-CHARACTERS // 2 :]}"
