"""Finding the rows that runs were measured on, and making sure that they are the same for all."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from earwitness.errors import UserError, describe_problems, require

Rows = Sequence[Any]


@dataclass(frozen=True)
class DevSet:
    """What a run recorded of its dev set."""

    run: str
    location: str
    digest: str
    load: Callable[[str], Rows]
    digest_of: Callable[[Rows], str]

    def find(self, given: Rows) -> Rows:
        """The rows that the run used: those given, or else its own file's. Empty if neither has its digest."""
        if given and self.digest_of(given) == self.digest:
            return given
        with suppress(UserError):
            if self.digest_of(rows := self.load(self.location)) == self.digest:
                return rows
        return []


def common_rows(
    sets: Sequence[DevSet],
    given: Rows,
    alike: Callable[[Any, Any], bool],
    fix: str,
    has_gold: Callable[[Rows], bool] = bool,
) -> tuple[Rows, list[str]]:
    """The rows to pair on, in any order, and a note for each run that cannot be checked against those `given`."""
    found: dict[str, Rows] = {}
    for own in sets:
        found[own.digest] = found.get(own.digest) or own.find(given)
    rows, notes = given or next(filter(has_gold, found.values()), []), []
    for own in sets:
        if not found[own.digest]:
            lost = f"{own.run} was measured on {own.location}, which has changed or is gone, or its audio has."
            require(given, f"{lost} {fix}")
            notes.append(f"{lost} It is paired by id, though its rows may not be those that were given.")
        elif rows:
            _require_same(own, found[own.digest], rows, alike)
    require(rows, f"The right answers are not known. {fix}")
    return rows, list(dict.fromkeys(notes))


def _require_same(own: DevSet, used: Rows, rows: Rows, alike: Callable[[Any, Any], bool]) -> None:
    ours, theirs = ({str(row.id): row for row in each} for each in (used, rows))
    problems = [f"the id {key} is in only one of them." for key in sorted(ours.keys() ^ theirs.keys())]
    problems += [f"the id {key} is another row." for key in ours if key in theirs and not alike(ours[key], theirs[key])]
    if problems:
        source = f"{own.run} was measured on another dev set. Beside the one that is compared on, {own.location}"
        raise UserError(f"{describe_problems(source, problems)}\nMeasure all the runs on one file.")
