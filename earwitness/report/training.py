"""The report's sections for training a language model, on any task."""

from collections.abc import Sequence

import numpy as np

from earwitness.qa.mining import DIAGNOSTICS
from earwitness.qa.scores import Scores
from earwitness.qa.task import SCORES, MultipleChoice
from earwitness.report.media import PLAYED_SECONDS, curves, player
from earwitness.report.qa import CASES, answer_sections, mining_sections
from earwitness.report.verdicts import describe_verdicts
from earwitness.rl.task import REPLIES, Task
from earwitness.runs.folder import Record, Run

CURVES = (
    *("rollout/flat_groups", "train/loss", "train/entropy", "rollout/length", "train/grad_norm", "train/gap"),
    *("train/kl", "time/step", "hearing/accuracy", "choosing/accuracy"),
)


def training_sections(run: Run, task: Task, summary: Record, metrics: Sequence[Record]) -> Record:
    logged = dict.fromkeys(name for row in metrics for name in row)
    names = [name for start in ("dev/", "reward/") for name in logged if name.startswith(start)]
    sections: Record = {"verdict": describe_verdicts(summary), "curves": curves(metrics, [*names, *CURVES])}
    if "mining" in summary:
        sections |= mining_sections(run.read_records(DIAGNOSTICS), summary["mining"])
    if not task.dev:
        return sections
    if isinstance(task, MultipleChoice):
        after = [Scores.from_record(record) for record in run.read_records(SCORES.format("after"))]
        return sections | answer_sections(task.dev, after)
    return sections | {"replies": _worst_replies(task, run.read_records(REPLIES.format("after")))}


def _worst_replies(task: Task, replies: Sequence[Record]) -> list[Record]:
    totals = np.nansum(
        np.array([list(row["rewards"].values()) for row in replies], float) * task.rewards.weights, axis=1
    )
    return [
        replies[index] | {"audio": [player(clip.cropped(PLAYED_SECONDS).load()) for clip in task.dev[index].clips]}
        for index in np.argsort(totals, kind="stable")[:CASES]
    ]
