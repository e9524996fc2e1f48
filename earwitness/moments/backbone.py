"""What the one loop and the one search need from UVCOM and from SFABD."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from earwitness.moments.batches import Batch


@dataclass(frozen=True)
class Proposals:
    windows: Tensor  # [S, K, 2], in rows.
    scores: Tensor  # [S, K], from 0 to 1.
    saliency: Tensor  # [S, L]


class Backbone(nn.Module, ABC):
    """The rows of its batches have unit length. Epochs count from 1, and 0 is not training."""

    sentence_width: int

    @abstractmethod
    def sentences(self, batch: Batch, epoch: int) -> Tensor:
        """[S, sentence_width] One vector for each query."""

    @abstractmethod
    def losses(self, batch: Batch, sentences: Tensor, epoch: int) -> dict[str, Tensor]:
        """Weighted terms, whose sum is the loss."""

    @abstractmethod
    def propose(self, batch: Batch, sentences: Tensor) -> Proposals: ...

    def own_rates(self) -> dict[nn.Parameter, float]:
        """Peak learning rates of parameters that do not take the main one."""
        return {}

    def unsaved(self) -> set[str]:
        """Names of weights that never change from the pretrained ones, and are loaded from there."""
        return set()
