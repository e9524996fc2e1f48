"""Combining the scores of several runs, by vote or by fusion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from earwitness.data import storage
from earwitness.data.tables import Row, as_text, read_table
from earwitness.errors import UserError, describe_problems, report_or_skip, require
from earwitness.qa.branches import Member, name_branches
from earwitness.qa.scores import FORMAT, SCORES, Scores, View, mean_logprobs, vote
from earwitness.settings import INPUT


@dataclass(frozen=True, kw_only=True)
class Combining:
    scores: list[str] = field(metadata=INPUT)
    """Files named scores.jsonl, or the folders that hold them."""
    method: Literal["vote", "fuse"] = "vote"
    """Count every view's answer, or add up each base model's mean log-probs."""
    weight: float = 0.46
    """Fusion's lambda: the weight of each base model but that of the first file, which has 1."""
    views: int | None = None
    """Use only the first so many views of each file."""

    def __post_init__(self) -> None:
        require(self.scores, "Give --scores one file or more.")
        require(self.weight >= 0, "--weight must be 0 or more.")
        require(self.views is None or self.views >= 1, "--views must be 1 or more.")

    def unused(self) -> dict[str, str]:
        return {"weight": "unless --method is fuse"} if self.method == "vote" else {}

    @property
    def files(self) -> list[str]:
        return [storage.file_in(name, SCORES) for name in self.scores]


def read_members(locations: Sequence[str]) -> list[Member]:
    """Read files of scores for the same questions."""
    members = [_read(location) for location in locations]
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
    if settings.views:
        members = [{key: replace(row, views=row.views[: settings.views]) for key, row in m.items()} for m in members]
    return (
        by_vote(members) if settings.method == "vote" else by_fusion(members, branch_weights(members, settings.weight))
    )


def by_vote(members: Sequence[Member]) -> dict[str, str]:
    """Every view of every member has one vote."""
    return {
        key: vote(row.choices, [view for member in members for view in member[key].views])
        for key, row in members[0].items()
    }


def branch_weights(members: Sequence[Member], weight: float) -> dict[str, float]:
    """The members of one base model are a branch. The first member's has weight 1, and any other `weight`."""
    models = list(dict.fromkeys(row.model for member in members for row in member.values()))
    return dict.fromkeys(models, weight) | {models[0]: 1.0}


def by_fusion(members: Sequence[Member], weights: Mapping[str, float]) -> dict[str, str]:
    """The choice with the highest weighted sum of the branches' mean log-probs."""
    answers = {}
    for key, first in members[0].items():
        branches: dict[str, list[View]] = {}
        for member in members:
            branches.setdefault(member[key].model, []).extend(member[key].views)
        fused: Any = sum(weights[model] * mean_logprobs(views) for model, views in branches.items())
        answers[key] = first.choices[int(fused.argmax())]
    return answers


def _read(location: str) -> Member:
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
    return View(range(size), logprobs, 1.0, None if choice is None else [*map(float, range(size))].index(float(choice)))
