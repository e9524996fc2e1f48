"""The report's sections for an ensemble. It has no gold answers, so it shows where its members agree."""

from collections.abc import Sequence

import numpy as np

from earwitness.data.uploads import as_submitted
from earwitness.qa.branches import Member
from earwitness.qa.ensembles import Combining, as_branches, branch_weights
from earwitness.qa.scores import Scores, vote
from earwitness.report.tables import Table
from earwitness.runs.folder import Record

CASES = 12


def ensemble_sections(members: Sequence[Member], scores: Sequence[Scores], settings: Combining) -> Record:
    names, branches = list(map(as_submitted, settings.scores)), as_branches(members, settings)
    given = [[vote(row.choices, member[row.id].views[: settings.views]) for member in members] for row in scores]
    agrees = np.array([[answer == row.answer for answer in own] for row, own in zip(scores, given, strict=True)])
    weights, fuses, rows = branch_weights(branches, settings.weight), settings.method == "fuse", []
    for name, member, branch, share in zip(names, members, branches, agrees.mean(axis=0), strict=True):
        views = max(len(row.views[: settings.views]) for row in member.values())
        weight = [f"{weights[branch[scores[0].id].model]:g}"] * fuses
        rows.append([name, member[scores[0].id].model, str(views), *weight, f"{share:.1%}"])
    header = ["Scores", "Model", "Views", *["Branch's weight"] * fuses, "Same answer"]
    tables, disputed = [Table("Members", header, rows, 2)], np.flatnonzero(~agrees.all(axis=1))
    if closest := sorted(disputed, key=lambda index: scores[index].logprobs.max())[:CASES]:
        cases = [[scores[index].id, scores[index].answer, *given[index]] for index in closest]
        header = ["Question", "Ensemble", *(f"Member {number}" for number in range(1, len(names) + 1))]
        tables.append(Table("The least certain of the disputed answers", header, cases, len(header)))
    verdict = (
        f"Combined the answers to {len(scores)} questions by {'fusion' if fuses else 'vote'}. "
        f"On {len(disputed)} of them, a member gave another answer.\nThe job compare gives the accuracy of each."
    )
    return {"verdict": verdict, "tables": tables}
