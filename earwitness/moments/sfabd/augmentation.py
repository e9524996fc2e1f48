"""Semantic Fusion Augmentation: blend one of a query's targets into a free segment, as one more target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from earwitness.moments.annotations import Window

STRIDE, SOURCE_WEIGHT = 0.02, 0.9


@dataclass(frozen=True)
class Paste:
    source: range
    start: int
    window: Window

    def applied(self, rows: Tensor) -> Tensor:
        """A copy of [rows, width] with the blend in it."""
        pasted, place = rows.clone(), slice(self.start, self.start + len(self.source))
        source = rows[self.source.start : self.source.stop : self.source.step]
        pasted[place] = functional.normalize(SOURCE_WEIGHT * source + (1 - SOURCE_WEIGHT) * rows[place])
        return pasted


def gaps(targets: Sequence[Window]) -> list[Window]:
    free, reached = [], 0.0
    for start, end in sorted(targets):
        if start > reached:
            free.append((reached, start))
        reached = max(reached, end)
    return [*free, (reached, 1.0)] if reached < 1 - 1e-4 else free


def draw_paste(targets: Sequence[Window], rows: int, halve: float, rng: np.random.Generator) -> Paste | None:
    """Times are shares of the segment. None if no target fits a gap."""
    speed, free = 2 if rng.random() < halve else 1, gaps(targets)
    eligible = [(a, b) for a, b in targets if any(end - start > (b - a) / speed for start, end in free)]
    if not eligible or rows < 2:
        return None
    target = eligible[rng.integers(len(eligible))]
    room = (target[1] - target[0]) / speed + STRIDE * (speed - 1)
    starts = [float(u) for start, end in free for u in np.arange(start, end - room - 1e-9, STRIDE)]
    return paste_at(target, starts[rng.integers(len(starts))], speed, rows) if starts else None


def paste_at(target: Window, start: float, speed: int, rows: int) -> Paste | None:
    def row(time: float, low: int, high: int) -> int:
        return min(max(math.floor(rows * time + 1e-5), low), high)

    first, destination = row(target[0], 0, rows - 2), row(start, 0, rows - 2)
    source = range(first, row(target[1], 1, rows - 1), speed)
    if speed == 2 and destination + len(source) == rows:
        destination -= 1
    source = source[: rows - 1 - destination]
    return Paste(source, destination, (start, start + (target[1] - target[0]) / speed)) if source else None
