"""What the models read: segments of recordings, with queries about them. Times here are in rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earwitness.transfer import to_device


@dataclass(frozen=True)
class EncodedQuery:
    text: str
    states: np.ndarray | None
    """[tokens, width], for a model that has no text encoder of its own."""
    windows: np.ndarray
    """[windows, 2]"""


@dataclass(frozen=True)
class Segment:
    rows: np.ndarray
    queries: Sequence[EncodedQuery]
    true_texts: frozenset[str] = frozenset()
    """Every query and caption of its recording, none of which may serve as a negative for it."""


@dataclass(frozen=True)
class HostArrays:
    """A batch's small tensors again, for Python to read without waiting for a GPU."""

    lengths: np.ndarray
    owner: np.ndarray
    windows: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Batch:
    """Axes: B segments, L rows, S queries, T tokens, G windows."""

    rows: Tensor  # [B, L, width]
    lengths: Tensor  # [B]
    owner: Tensor  # [S] The segment of each query.
    texts: list[str]
    states: Tensor  # [S, T, width]
    tokens: Tensor  # [S]
    windows: Tensor  # [S, G, 2]
    counts: Tensor  # [S]
    negative: Tensor  # [S] A query of the batch that is not true of this one's recording, or -1.
    host: HostArrays

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> "Batch":
        owners = [index for index, segment in enumerate(segments) for _ in segment.queries]
        queries = [query for segment in segments for query in segment.queries]

        def negative(index: int) -> int:
            others = (other % len(queries) for other in range(index + 1, index + len(queries)))
            return next(
                (other for other in others if queries[other].text not in segments[owners[index]].true_texts), -1
            )

        states = [np.zeros((0, 0)) if query.states is None else query.states for query in queries]
        rows, lengths = _padded([segment.rows for segment in segments])
        windows, counts = _padded([query.windows for query in queries])
        return cls(
            rows,
            lengths,
            torch.tensor(owners),
            [query.text for query in queries],
            *_padded(states),
            windows,
            counts,
            torch.tensor([negative(index) for index in range(len(queries))]),
            HostArrays(lengths.numpy(), np.array(owners), windows.numpy(), counts.numpy()),
        )

    def to(self, device: torch.device) -> "Batch":
        return self._map(lambda tensor: to_device(tensor, device))

    def pin_memory(self) -> "Batch":
        """A DataLoader calls this on a thread of its own."""
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        changed: dict[str, Any] = {name: change(x) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **changed)

    @property
    def real_rows(self) -> Tensor:
        return within(self.lengths, self.rows.shape[1])

    @property
    def real_tokens(self) -> Tensor:
        return within(self.tokens, self.states.shape[1])

    @property
    def real_windows(self) -> Tensor:
        return within(self.counts, self.windows.shape[1])


def within(lengths: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def masked_mean(x: Tensor, real: Tensor) -> Tensor:
    """Over the second axis of [items, places, width]."""
    return (x * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True)


def overlap(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The intersection, union and hull of windows on the last axis, with broadcasting."""
    shared = (first[..., 1].minimum(second[..., 1]) - first[..., 0].maximum(second[..., 0])).clamp(min=0)
    union = first.diff()[..., 0] + second.diff()[..., 0] - shared
    return shared, union, first[..., 1].maximum(second[..., 1]) - first[..., 0].minimum(second[..., 0])


def _padded(arrays: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    tensors = [torch.tensor(array, dtype=torch.float32) for array in arrays]
    return pad_sequence(tensors, batch_first=True), torch.tensor([len(array) for array in arrays])
