"""The shapes of the retrieval models. The defaults are the papers'."""

from dataclasses import dataclass, field
from typing import Literal

from earwitness.errors import require
from earwitness.settings import PATH


@dataclass(frozen=True)
class UvcomSettings:
    """UVCOM's size and losses."""

    width: int = 256
    """Of every layer; a multiple of twice the heads."""
    heads: int = 8
    """Of every attention."""
    feed_forward: int = 1024
    """The inner width of a layer's MLP."""
    encoder_layers: int = 3
    """In each of the three encoders."""
    decoder_layers: int = 3
    """Each has its own losses."""
    moments: int = 30
    """Windows that the decoder proposes."""
    audio_centres: int = 30
    """Of the EM attention over rows."""
    text_centres: int = 5
    """Of the EM attention over tokens."""
    dropout: float = 0.1
    """In layers and on attention weights."""
    input_dropout: float = 0.5
    """In the input projections."""
    label_loss: Literal["varifocal", "cross_entropy"] = "varifocal"
    """What trains a window's confidence."""
    saliency_windows: Literal["all", "first"] = "all"
    """Which windows mark salient rows; `first` is the unimproved model, for ablation."""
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
    """N, the side of the proposal map. A window shorter than half a clip cannot be found."""
    diagonals: tuple[int, ...] = (16, 8, 8, 8)
    """How many diagonals of the map are valid at strides 1, 2, 4 and so on."""
    width: int = 256
    """C, of the proposal encoder."""
    joint_width: int = 256
    """d, of the space that queries and proposals share."""
    encoder: Literal["resnet", "convnet"] = "resnet"
    """The masked ResNet-18, or MMN's masked ConvNet."""
    depth: int = 8
    """The ResNet's blocks, or the ConvNet's layers."""
    kernel: int = 5
    """Of the ResNet's stem, or of each ConvNet layer; odd."""
    dual_space: bool = True
    """Separate heads for the IoU loss and the contrastive losses."""
    text_model: str = field(default="distilbert/distilbert-base-uncased", metadata=PATH)
    """A hub id or a folder."""
    text_from_epoch: int | None = 1
    """The first epoch in which the text model trains; null keeps it frozen."""
    text_learning_rate: float = 1e-5
    """It follows the same schedule as the rest."""
    inter_weight: float = 0.05
    """Of the contrastive loss between queries and moments."""
    intra_weight: float = 0.01
    """Of the contrastive loss between one query's moments."""
    intra_margin: float = 0.2
    """Taken off the positive cosine in that loss."""
    contrastive_until_epoch: int | None = 6
    """After this epoch both contrastive weights fall to a hundredth; null never."""
    augment: float = 0.25
    """SFA: the probability of pasting one more target for a query."""
    halve: float = 0.5
    """SFA: the probability that the pasted target runs at twice the speed."""
    sbd_slope: float = 1.0
    """SBD's alpha; 0 removes no false negative."""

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
    """Of that network; 0 leaves it out, as the papers do."""
    learning_rate: float = 3e-3
    """It follows the same schedule as the rest."""
    model_share: float = 0.2
    """How much the main model's confidence counts when all windows are ranked together."""

    def __post_init__(self) -> None:
        require(self.width >= 0 and 0 <= self.model_share <= 1, "evidence.width must be 0 or more, model_share 0 to 1.")

    def unused(self) -> dict[str, str]:
        names = () if self.width else ("evidence.learning_rate", "evidence.model_share")
        return dict.fromkeys(names, "with --evidence.width 0")
