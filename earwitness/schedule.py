"""What each step trains on and how fast. Both are functions of the step, so resuming needs no state."""

import math
from functools import lru_cache

import numpy as np


def cosine_rate(step: int, steps: int, peak: float, warmup_share: float) -> float:
    """The learning rate of `step`, counted from 1. No step has a rate of 0."""
    warmup = math.ceil(steps * warmup_share)
    if step <= warmup:
        return peak * step / warmup
    return peak * (1 + math.cos(math.pi * (step - 1 - warmup) / (steps - warmup))) / 2


def batch_indices(step: int, size: int, rows: int, seed: int) -> list[int]:
    """The rows of `step`, counted from 1. Each epoch visits every row once, in an order of its own."""
    places = (divmod(place, rows) for place in range((step - 1) * size, step * size))
    return [int(_epoch_order(epoch, rows, seed)[offset]) for epoch, offset in places]


def derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


@lru_cache(maxsize=2)
def _epoch_order(epoch: int, rows: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)
