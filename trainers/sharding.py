"""The one sharding function of every loop."""

import heapq
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def shard(items: Sequence[Item], ranks: int, cost: Callable[[Item], float]) -> list[list[Item]]:
    """Give each item to exactly one rank, the costliest first to the least loaded. A rank may get none."""
    costs = [cost(item) for item in items]
    loads = [(0.0, rank) for rank in range(ranks)]
    owned: list[list[int]] = [[] for _ in range(ranks)]
    for index in sorted(range(len(items)), key=lambda index: -costs[index]):
        load, rank = loads[0]
        owned[rank].append(index)
        heapq.heapreplace(loads, (load + costs[index], rank))
    return [[items[index] for index in sorted(indices)] for indices in owned]
