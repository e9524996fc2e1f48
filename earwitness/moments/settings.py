"""The shapes of the retrieval models. The defaults are the papers'."""

from dataclasses import dataclass, field
from typing import Literal

from earwitness.errors import require
from earwitness.settings import PATH


@dataclass(frozen=True)
class UvcomSettings:
    """UVCOM's size and losses."""

    width: int = 256
    """The hidden size of every layer. It must be a multiple of twice the number of heads."""
    heads: int = 8
    """The number of heads in every attention layer."""
    feed_forward: int = 1024
    """The inner size of each layer's feed-forward network."""
    encoder_layers: int = 3
    """The number of layers in each of the three encoders."""
    decoder_layers: int = 3
    """The number of decoder layers. The losses apply to the output of each."""
    moments: int = 30
    """The number of windows that the decoder proposes for a query."""
    audio_centres: int = 30
    """The number of clusters into which expectation-maximisation attention groups the audio."""
    text_centres: int = 5
    """The number of clusters into which expectation-maximisation attention groups the query's tokens."""
    dropout: float = 0.1
    """The dropout rate inside layers and on attention weights."""
    input_dropout: float = 0.5
    """The dropout rate in the projections of the audio and text features."""
    label_loss: Literal["varifocal", "cross_entropy"] = "varifocal"
    """The loss that trains a window's confidence."""
    saliency_windows: Literal["all", "first"] = "all"
    """Which of a query's windows the saliency loss counts. The original UVCOM counts only the first."""
    snap: bool = False
    """Round predicted times to whole rows, which suits annotations in whole seconds."""

    def __post_init__(self) -> None:
        sizes = self.heads, self.feed_forward, self.encoder_layers, self.decoder_layers, self.moments
        require(min(*sizes, self.width, self.audio_centres, self.text_centres) >= 1, "UVCOM's sizes must be 1 or more.")
        require(self.width % (2 * self.heads) == self.width % 4 == 0, "uvcom.width must divide by 4 and by 2 x heads.")
        require(0 <= self.dropout < 1 and 0 <= self.input_dropout < 1, "UVCOM's dropouts must be from 0 to below 1.")

    def unused(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class SfabdSettings:
    """SFABD's map, encoders, augmentation and losses."""

    clips: int = 128
    """The number of equal clips that the audio is cut into (N). A window under half a clip cannot be found."""
    diagonals: tuple[int, ...] = (16, 8, 8, 8)
    """How many lengths of window are proposed at strides of 1, 2, 4 and more clips."""
    width: int = 256
    """The number of channels in the proposal encoder (C)."""
    joint_width: int = 256
    """The size of the embeddings in which queries and proposals are compared (d)."""
    encoder: Literal["resnet", "convnet"] = "resnet"
    """The proposal encoder: a masked ResNet, or the masked ConvNet of the Mutual Matching Network."""
    depth: int = 8
    """The number of blocks in the ResNet, or of layers in the ConvNet."""
    kernel: int = 5
    """The kernel size of the ResNet's first layer, or of each ConvNet layer. It must be odd."""
    dual_space: bool = True
    """Give the IoU loss and the contrastive losses separate heads."""
    text_model: str = field(default="distilbert/distilbert-base-uncased", metadata=PATH)
    """The model that encodes queries, as a hub id or a folder."""
    text_from_epoch: int | None = 1
    """The first epoch in which the text model trains; null keeps it frozen."""
    text_learning_rate: float = 1e-5
    """The peak learning rate of the text model, which follows the same schedule as the rest."""
    inter_weight: float = 0.05
    """The weight of the contrastive loss between queries and moments."""
    intra_weight: float = 0.01
    """The weight of the contrastive loss between the moments of one query."""
    intra_margin: float = 0.2
    """The margin taken off a positive pair's cosine in the contrastive loss between the moments of one query."""
    contrastive_until_epoch: int | None = 6
    """After this epoch, both contrastive weights fall to a hundredth. With null, they never fall."""
    augment: float = 0.25
    """The probability that Semantic Fusion Augmentation pastes one more target for a query."""
    halve: float = 0.5
    """The probability that a target pasted by Semantic Fusion Augmentation runs at twice the speed."""
    sbd_slope: float = 1.0
    """How readily Semantic Boundary Detection removes false negatives (alpha). With 0, it removes none."""

    def __post_init__(self) -> None:
        sizes = self.clips, self.width, self.joint_width, self.depth, self.kernel, *self.diagonals
        require(
            self.diagonals and min(sizes) >= 1 and self.kernel % 2, "SFABD's sizes must be 1 or more, its kernel odd."
        )
        require(self.clips <= 1024, "sfabd.clips must be at most 1024. Lower --span_seconds for finer windows.")
        require(0 <= self.augment <= 1 and 0 <= self.halve <= 1, "sfabd.augment and sfabd.halve must be from 0 to 1.")

    def unused(self) -> dict[str, str]:
        contrastive = self.inter_weight or self.intra_weight
        cases = [
            ("text_learning_rate", self.text_from_epoch is None, "with a frozen text model"),
            ("halve", not self.augment, "with --sfabd.augment 0"),
            ("intra_margin", not self.intra_weight, "with --sfabd.intra_weight 0"),
            ("contrastive_until_epoch", not contrastive, "with both contrastive weights at 0"),
            ("sbd_slope", not contrastive, "with both contrastive weights at 0"),
        ]
        return {f"sfabd.{name}": reason for name, unused, reason in cases if unused}


@dataclass(frozen=True)
class EvidenceSettings:
    """Beyond the papers: a small network that scores each row, and proposes windows from those scores."""

    width: int = 128
    """The hidden size of the network that scores each row. With 0 it is left out, as in the papers."""
    learning_rate: float = 3e-3
    """The peak learning rate of the network that scores each row. It follows the same schedule as the rest."""
    model_share: float = 0.2
    """How much the main model's confidence counts when all windows are ranked together."""

    def __post_init__(self) -> None:
        require(self.width >= 0 and 0 <= self.model_share <= 1, "evidence.width must be 0 or more, model_share 0 to 1.")

    def unused(self) -> dict[str, str]:
        names = () if self.width else ("evidence.learning_rate", "evidence.model_share")
        return dict.fromkeys(names, "with --evidence.width 0")
