"""Sequences packed as a prefix tree, so that whatever they share is computed once.

A group's prompt, identical completions, the views of a question and the questions about one clip
are all shared prefixes. Tokens are stored depth first, which makes the attention rule short: token
`i` sees token `j` when `j <= i < ends[j]`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Packed:
    ids: np.ndarray
    """[tokens] A token id, or `-1 - row` for a row of the encoded audio."""
    positions: np.ndarray
    """[tokens] The place in its own sequences, which is its depth in the tree."""
    ends: np.ndarray
    """[tokens] One past the token's last descendant."""
    paths: list[np.ndarray]
    """For each sequence, where each of its tokens is stored."""

    def padded(self, size: int) -> "Packed":
        """With tokens added that see only themselves, and that no other sees."""
        added = np.arange(len(self.ids), size)
        ids, positions = (np.pad(array, (0, len(added))) for array in (self.ids, self.positions))
        return Packed(ids, positions, np.concatenate([self.ends, added + 1]), self.paths)


def pack(sequences: Sequence[np.ndarray]) -> Packed:
    paths = [np.empty(0, np.int64)] * len(sequences)
    ids, positions = [], []
    ends = np.empty(sum(map(len, sequences)), np.int64)
    previous = path = np.empty(0, np.int64)
    size = 0
    # Sorted, a sequence shares most with the one before it.
    for index in sorted(range(len(sequences)), key=lambda index: sequences[index].tobytes()):
        sequence = sequences[index]
        shared = _shared_length(previous, sequence)
        ids.append(sequence[shared:])
        positions.append(np.arange(shared, len(sequence)))
        path = np.concatenate([path[:shared], np.arange(size, size + len(sequence) - shared)])
        size += len(sequence) - shared
        ends[path] = size
        paths[index], previous = path, sequence
    return Packed(np.concatenate(ids), np.concatenate(positions), ends[:size], paths)


def _shared_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def within_budget(costs: Sequence[int], budget: int) -> Iterator[slice]:
    """Cut items into runs that cost at most `budget`. An item above it runs alone."""
    start = spent = 0
    for index, cost in enumerate(costs):
        if index > start and spent + cost > budget:
            yield slice(start, index)
            start, spent = index, 0
        spent += cost
    if costs:
        yield slice(start, len(costs))
