"""The report's sections for training a language model, on any task."""

from collections.abc import Sequence

import numpy as np

from earwitness.qa.mining import DIAGNOSTICS
from earwitness.qa.scores import Scores
from earwitness.qa.task import SCORES, MultipleChoice
from earwitness.report.groups import sampled_groups
from earwitness.report.media import curves, players
from earwitness.report.qa import CASES, answer_sections, mining_sections
from earwitness.report.verdicts import describe_verdicts
from earwitness.rl.task import REPLIES, Task
from earwitness.runs.folder import Record, Run

CURVES = (
    *("rollout/flat_groups", "train/loss", "train/entropy", "rollout/length", "train/grad_norm", "train/gap"),
    *("train/kl", "time/step", "hearing/accuracy", "choosing/accuracy"),
)


def curve_names(metrics: Sequence[Record]) -> list[str]:
    """Those on dev, then each reward's own, then the usual others."""
    logged = dict.fromkeys(name for row in metrics for name in row)
    return [*(name for start in ("dev/", "reward/") for name in logged if name.startswith(start)), *CURVES]


def training_sections(run: Run, task: Task, summary: Record, metrics: Sequence[Record]) -> Record:
    """A run whose summary says that it was `stopped` has no verdict, and no last results on dev."""
    sections: Record = {
        "verdict": describe_verdicts(summary),
        "curves": curves(metrics, curve_names(metrics)),
        "groups": sampled_groups(run, task),
    }
    if "mining" in summary:
        sections |= mining_sections(run.read_records(DIAGNOSTICS), summary["mining"])
    if summary.get("stopped"):
        step = summary.get("steps", metrics[-1]["step"] if metrics else 0)
        return sections | {"notes": [f"This run was stopped after step {step}. The same command goes on with it."]}
    if not task.dev:
        return sections
    if isinstance(task, MultipleChoice):
        after = [Scores.from_record(record) for record in run.read_records(SCORES.format("after"))]
        return sections | answer_sections(task.dev, after)
    return sections | {"replies": _worst_replies(task, run.read_records(REPLIES.format("after")))}


def _worst_replies(task: Task, replies: Sequence[Record]) -> list[Record]:
    if not replies:
        return []
    totals = np.nansum(
        np.array([list(row["rewards"].values()) for row in replies], float) * task.rewards.weights, axis=1
    )
    return [
        replies[index] | {"audio": players(task.dev[index].clips)}
        for index in np.argsort(totals, kind="stable")[:CASES]
    ]
