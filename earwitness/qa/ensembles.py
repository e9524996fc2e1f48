"""Combining the scores of several runs, by vote or by fusion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from earwitness.data import digests, storage
from earwitness.data.tables import Row, as_text, read_table
from earwitness.data.uploads import as_submitted
from earwitness.errors import UserError, describe_problems, report_or_skip, require
from earwitness.qa.branches import Member, name_branches
from earwitness.qa.scores import FORMAT, SCORES, Scores, View, mean_logprobs, vote
from earwitness.settings import INPUT


@dataclass(frozen=True, kw_only=True)
class Combining:
    scores: list[str] = field(metadata=INPUT)
    """Files named scores.jsonl, or the folders that hold them."""
    method: Literal["vote", "fuse"] = "vote"
    """Count every view's answer, or add up each branch's mean log-probs."""
    weight: float = 0.46
    """Fusion's lambda: the weight of each branch but that of the first file, which has 1."""
    branches: Literal["model", "file"] = "model"
    """What fusion weighs: each base model, or each file, which lets it weigh two runs of one model."""
    views: int | None = None
    """Use only the first so many views of each file."""

    def __post_init__(self) -> None:
        require(self.scores, "Give --scores one file or more.")
        require(self.weight >= 0, "--weight must be 0 or more.")
        require(self.views is None or self.views >= 1, "--views must be 1 or more.")

    def unused(self) -> dict[str, str]:
        return dict.fromkeys(("weight", "branches"), "unless --method is fuse") if self.method == "vote" else {}

    @property
    def files(self) -> list[str]:
        return [storage.file_in(name, SCORES) for name in self.scores]


def read_members(locations: Sequence[str]) -> list[Member]:
    """Read files of scores for the same questions."""
    members = [read_scores(location) for location in locations]
    for location, member in zip(locations[1:], members[1:], strict=True):
        problems = [f"the id {key} is in only one of them." for key in sorted(member.keys() ^ members[0].keys())]
        shared = (key for key in member if key in members[0])
        problems += [
            f"the id {key} has other choices." for key in shared if member[key].choices != members[0][key].choices
        ]
        if problems:
            raise UserError(
                describe_problems(f"Beside {locations[0]}, {location}", problems)
                + "\nAnswer one question file with both."
            )
    return name_branches(locations, members)


def combine(members: Sequence[Member], settings: Combining) -> dict[str, str]:
    """The answers by id."""
    choices = {key: row.choices for key, row in members[0].items()}
    return {key: vote(choices[key], views) for key, views in _combined_views(members, settings).items()}


def combined_scores(members: Sequence[Member], settings: Combining) -> list[Scores]:
    """Rows that give the same answers. An ensemble of several base models counts as a model of its own."""
    models = {row.model: row.model_digest for member in members for row in member.values()}
    name, digest = next(iter(models.items()))
    if len(models) > 1:
        name, digest = " + ".join(models), digests.of_values(sorted(own or key for key, own in models.items()))
    combined = _combined_views(members, settings)
    return [Scores(key, members[0][key].choices, name, views, digest) for key, views in combined.items()]


def as_branches(members: Sequence[Member], settings: Combining) -> Sequence[Member]:
    """The members, with the name of each row's branch as its `model`."""
    if settings.branches == "model":
        return members
    named = zip(map(as_submitted, settings.scores), members, strict=True)
    return [{key: replace(row, model=name) for key, row in member.items()} for name, member in named]


def branch_weights(members: Sequence[Member], weight: float) -> dict[str, float]:
    """The rows of one `model` are a branch. The first member's has weight 1, and any other `weight`."""
    models = list(dict.fromkeys(row.model for member in members for row in member.values()))
    return dict.fromkeys(models, weight) | {models[0]: 1.0}


def _combined_views(members: Sequence[Member], settings: Combining) -> dict[str, list[View]]:
    """By id: every view of every member, each with one vote, or else the one view that fusion makes of them."""
    used = slice(settings.views)
    if settings.method == "vote":
        return {key: [view for member in members for view in member[key].views[used]] for key in members[0]}
    members = as_branches(members, settings)
    weights = branch_weights(members, settings.weight)
    return {key: [_fused([member[key] for member in members], weights, used)] for key in members[0]}


def _fused(rows: Sequence[Scores], weights: Mapping[str, float], used: slice) -> View:
    """It chooses the highest weighted sum of the branches' mean log-probs."""
    branches: dict[str, list[View]] = {}
    for row in rows:
        branches.setdefault(row.model, []).extend(row.views[used])
    fused: Any = sum(weights[name] * mean_logprobs(views) for name, views in branches.items())
    mean = fused / (sum(map(weights.__getitem__, branches)) or 1)  # So that it is on the scale of one model's.
    masses = [view.letter_mass for views in branches.values() for view in views]
    logprobs = (mean - np.logaddexp.reduce(mean)).tolist()
    return View(list(range(len(mean))), logprobs, sum(masses) / len(masses), int(fused.argmax()))


def read_scores(location: str) -> Member:
    member, problems = {}, []
    for row in read_table(location, ["id"]):
        try:
            scores = _scores(row)
            require(scores.id not in member, f"the id {scores.id} comes twice. Keep one.")
            member[scores.id] = scores
        except UserError as error:
            problems.append(f"{row.place}: {error}")
        except (KeyError, TypeError, ValueError):
            problems.append(
                f"{row.place}: a row needs `id`, `model`, `choices`, and finite `logprobs` for each choice. "
                "Give a scores.jsonl from adqa_answer."
            )
    return report_or_skip(location, problems, member)


def _scores(row: Row) -> Scores:
    """A row from another tool may have `logprobs` alone, which is one view."""
    require(float(row.cells.get("format", FORMAT)) <= FORMAT, "a newer Earwitness wrote this. Upgrade this one.")
    choices = [as_text(choice) for choice in row.cells["choices"]]
    views = [_view(view, len(choices)) for view in row.cells.get("views") or [row.cells]]
    model, digest = as_text(row.cells["model"]), as_text(row.cells.get("model_digest"))
    return Scores(as_text(row.cells["id"]).strip(), choices, model, views, digest)


def _view(cells: Mapping[str, Any], size: int) -> View:
    logprobs = [float(value) for value in cells["logprobs"]]
    if len(logprobs) != size or not all(map(math.isfinite, logprobs)):
        raise ValueError
    choice = cells.get("choice", logprobs.index(max(logprobs)))
    chosen = None if choice is None else [*map(float, range(size))].index(float(choice))
    order = [int(float(place)) for place in cells.get("order") or range(size)]
    return View(order, logprobs, float(cells.get("letter_mass") or 1), chosen)
