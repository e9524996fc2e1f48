"""What each run's last reply to each dev row earned, by reward."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from earwitness.comparison.dev_sets import DevSet, common_rows
from earwitness.comparison.entries import Entry
from earwitness.comparison.results import Measured
from earwitness.data.tables import as_text, column_name
from earwitness.rl.prompts import ChatSettings
from earwitness.rl.samples import Sample, load_samples, samples_digest
from earwitness.rl.task import REPLIES
from earwitness.rl.verdict import cluster
from earwitness.runs.folder import Run

TYPE_COLUMNS = ("question_type", "task", "task_name", "category", "type")


def measure_rewards(entries: Sequence[Entry]) -> Measured:
    earned = [_earned(entry) for entry in entries]
    sets = [_dev_set(entry) for entry in entries if entry.file]
    if len({own.digest for own in sets}) == 1 and not any(own.find([]) for own in sets):
        ids = max((list(own) for own in earned), key=len)
        types, clusters = [""] * len(ids), ids
        notes = [f"{sets[0].location} has changed or is gone, so the intervals take each row's audio to be its own."]
    else:
        samples, notes = common_rows(sets, [], _alike, "Restore it, or measure all the runs on one file.")
        ids, types, clusters = [row.id for row in samples], list(map(_type, samples)), list(map(cluster, samples))
    names = dict.fromkeys(name for own in earned for rewards in own.values() for name in rewards)
    values = {name: np.array([[own.get(key, {}).get(name) for key in ids] for own in earned], float) for name in names}
    return Measured(values, types, clusters, notes, percent=False)


def _earned(entry: Entry) -> dict[str, dict[str, float | None]]:
    replies = Run(str(entry.folder), Path()).read_records(REPLIES.format("after")) if entry.file else []
    return {reply["id"]: reply["rewards"] for reply in replies}


def _dev_set(entry: Entry) -> DevSet:
    config = entry.config
    load = partial(load_samples, family=None, settings=ChatSettings(), audio_root=config.get("audio_root"))
    return DevSet(entry.name, config["dev"], config["provenance"]["inputs"]["dev"], load, samples_digest)


def _alike(used: Sample, other: Sample) -> bool:
    return samples_digest([used]) == samples_digest([other])


def _type(sample: Sample) -> str:
    names = {column_name(name): name for name in sample.columns}
    return next((as_text(sample.columns[names[name]]) for name in TYPE_COLUMNS if name in names), "")
