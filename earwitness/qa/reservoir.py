"""Drawing the hard-example reservoir from grouped questions, and placing its gold letters."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from earwitness.errors import require
from earwitness.qa.contrast import SHARES
from earwitness.qa.questions import Question
from earwitness.qa.views import keeps_order

MOST_COPIES = dict.fromkeys(SHARES, 2) | {"recoverable": 3}


def apportion(total: int, weights: Sequence[float], caps: Sequence[int] | None = None) -> list[int]:
    """Whole numbers that sum to `total` in proportion to `weights`. What a cap cuts off goes to the others."""
    weight, cap = np.array(weights, float), np.array([total] * len(weights) if caps is None else caps)
    full = cap == 0
    while not full.all():
        exact = np.where(full, cap, (total - cap[full].sum()) * weight / weight[~full].sum())
        if not (over := ~full & (exact >= cap)).any():
            counts = np.floor(exact).astype(int)
            counts[np.argsort(np.where(full, 1, counts - exact), kind="stable")[: total - counts.sum()]] += 1
            return counts.tolist()
        full |= over
    return cap.tolist()


def draw_reservoir(
    questions: Sequence[Question], groups: Sequence[str], size: int, letter_weights: Sequence[float], seed: int
) -> list[Question]:
    rng = np.random.default_rng(seed)
    cells: dict[str, dict[tuple[str, str], list[Question]]] = {group: defaultdict(list) for group in SHARES}
    for question, group in zip(questions, groups, strict=True):
        cells[group][question.source, question.kind].append(question)
    caps = [MOST_COPIES[group] * sum(map(len, cells[group].values())) for group in SHARES]
    require(size <= sum(caps), f"{len(questions)} questions fill {sum(caps)} rows at most. Lower --mining.size.")
    drawn, taken = [], {question.id for question in questions}
    for group, quota in zip(SHARES, apportion(size, list(SHARES.values()), caps), strict=True):
        sizes = [len(cell) for cell in cells[group].values()]
        counts = apportion(quota, np.sqrt(sizes).tolist(), [MOST_COPIES[group] * rows for rows in sizes])
        for cell, count in zip(cells[group].values(), counts, strict=True):
            # No row of a cell comes again until all have come once.
            for number, index in enumerate(np.resize(rng.permutation(len(cell)), count)):
                identifier = cell[index].id
                while number >= len(cell) and identifier in taken:
                    identifier += "+"
                taken.add(identifier)
                drawn.append(replace(cell[index], id=identifier, group=group))
    return place_gold([drawn[index] for index in rng.permutation(len(drawn))], letter_weights, rng)


def place_gold(
    questions: Sequence[Question], letter_weights: Sequence[float], rng: np.random.Generator
) -> list[Question]:
    """Letters are dealt in exact proportion, not sampled, so their shares need no guardrail."""
    placed, free = list(questions), defaultdict(list)
    fixed: dict[int, Counter[int]] = defaultdict(Counter)
    for index, question in enumerate(questions):
        if keeps_order(question):
            fixed[len(question.choices)][min(question.gold)] += 1
        else:
            free[len(question.choices)].append(index)
    for size, indices in free.items():
        wanted = apportion(len(indices) + fixed[size].total(), letter_weights if size == 4 else [1] * size)
        lacking = [max(count - fixed[size][letter], 0) for letter, count in enumerate(wanted)]
        letters = rng.permutation(np.repeat(range(size), apportion(len(indices), lacking, lacking)))
        for index, letter in zip(indices, letters, strict=True):
            gold = min(questions[index].gold)
            order = [other for other in rng.permutation(size).tolist() if other != gold]
            placed[index] = questions[index].reordered([*order[:letter], gold, *order[letter:]])
    return placed
