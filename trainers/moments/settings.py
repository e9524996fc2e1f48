"""The settings of the retrieval jobs. This imports nothing heavy, so that --help is quick."""

from contextlib import suppress
from dataclasses import dataclass, field

from actors.compute import Devices
from earwitness.data import storage
from earwitness.errors import UserError, require
from earwitness.moments.encoders import Encoder, EncoderName, Encoding
from earwitness.moments.features import open_features, read_encoder
from earwitness.moments.refinement import Refinement
from earwitness.moments.scoring import METRIC_NAMES
from earwitness.moments.settings import EvidenceSettings, SfabdSettings, UvcomSettings
from earwitness.optimizer import Optimizer
from earwitness.runs.checkpoints import KEPT, require_some_kept
from earwitness.runs.trackers import Tracking
from earwitness.settings import FREE, INPUT, OUTPUT


@dataclass(frozen=True, kw_only=True)
class EncodingSettings:
    audio: list[str] = field(default_factory=list, metadata=INPUT)
    """The folders that hold the recordings, as files or as WebDataset shards."""
    captions: str | None = field(default=None, metadata=INPUT)
    """Clotho's caption table, in which training queries find their clips' other captions."""
    encoder: EncoderName = "clap"
    """The encoder that turns audio and text into features."""
    encoding: Encoding = field(default_factory=Encoding)
    workers: int = field(default=1, metadata=FREE)
    """The number of processes that encode or train, each with a GPU if there are any."""
    skip_bad: bool = field(default=False, metadata=FREE)
    """List and leave out queries with a problem, instead of stopping."""
    compute: Devices = field(default_factory=Devices, metadata=FREE)

    def __post_init__(self) -> None:
        require(self.workers >= 1, "--workers must be 1 or more.")

    def unused(self) -> dict[str, str]:
        return {"encoding.text_model": "with CLAP, which has its own"} if self.encoder == "clap" else {}


@dataclass(frozen=True, kw_only=True)
class RetrievalSettings(EncodingSettings):
    train: str | None = field(default=None, metadata=INPUT)
    """The training annotations. With none, the job runs a demonstration on synthesised audio."""
    dev: str | None = field(default=None, metadata=INPUT)
    """The annotations that choose the best epoch."""
    features: list[str] = field(default_factory=list, metadata=INPUT | OUTPUT)
    """A feature folder, or released streams. With --audio, where to keep features; by default, in --out."""
    file_row_seconds: float | None = 1.0
    """The seconds that one row of released features covers. With null, the rows share the annotated duration."""
    init: str | None = field(default=None, metadata=INPUT)
    """A trained model to fine-tune."""
    out: str = field(default="runs/retrieval", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI that every worker can reach. Repeat the command to resume."""
    seed: int = 0
    """The seed of the initial weights, the order of the data, the dropout and the augmentation."""
    epochs: int = 200
    """The number of passes over the training set. A larger number makes a finished or stopped run go on."""
    batch: int = 32
    """The batch size over all workers together, in queries for UVCOM and in recordings for SFABD."""
    optimizer: Optimizer = field(default_factory=Optimizer)
    milestones: tuple[int, ...] | None = None
    """Epochs after which the learning rate falls tenfold; null follows a cosine instead."""
    draw_captions: bool = True
    """Replace each training query by one of its captions, drawn anew each epoch."""
    standardise: bool = True
    """Subtract the training set's mean from each feature, and divide by its standard deviation."""
    span_seconds: float | None = 300.0
    """Recordings longer than this many seconds are cut into overlapping spans. With null, none is cut."""
    best_by: tuple[str, ...] = ("mAP",)
    """Dev metrics whose sum chooses the best epoch, such as mAP, R1@0.7 or R@(5,5),IoU=0.5."""
    keep_checkpoints: int | None = field(default=KEPT, metadata=FREE)
    """How many of the latest epochs' checkpoints are kept; null keeps all."""
    evidence: EvidenceSettings = field(default_factory=EvidenceSettings)
    refinement: Refinement = field(default_factory=Refinement)
    tracking: Tracking = field(default_factory=Tracking, metadata=FREE)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.epochs, self.batch) >= 1 and self.seed >= 0,
            "--epochs and --batch must be 1 or more, --seed 0 or more.",
        )
        require_some_kept(self.keep_checkpoints)
        require(self.batch >= self.workers, "--batch must be at least --workers, so that each has work.")
        require(self.span_seconds is None or self.span_seconds >= 10, "--span_seconds must be 10 or more.")
        require(self.file_row_seconds is None or self.file_row_seconds > 0, "--file_row_seconds must be above 0.")
        require(
            self.best_by and set(self.best_by) <= set(METRIC_NAMES),
            f"--best_by takes some of: {' '.join(METRIC_NAMES)}",
        )

    @property
    def backbone(self) -> UvcomSettings | SfabdSettings:
        raise NotImplementedError

    def unused(self) -> dict[str, str]:
        fixed = self._fixed_encoder()
        unused = self._overruled_by(fixed) if fixed else super().unused()
        released = bool(fixed and fixed.name == "files")
        if self.audio or not self.features or (fixed and not released):
            unused["file_row_seconds"] = "without released features"
        elif released and self.file_row_seconds is None and self.span_seconds:
            unused["span_seconds"] = "with --file_row_seconds null, since rows then have no fixed length"
        if released and self.draw_captions and isinstance(self.backbone, UvcomSettings):
            unused["captions"] = "with released features, which cover one caption of each query"
        if self.init:
            unused["standardise"] = "with --init, whose model keeps its statistics"
        if self.train and not self.dev:
            unused["best_by"] = "without --dev"
        if self.milestones is not None:
            unused["optimizer.warmup_share"] = "with --milestones"
        return (
            unused | self.evidence.unused() | self.refinement.unused() | self.backbone.unused() | self.tracking.unused()
        )

    def _fixed_encoder(self) -> Encoder | None:
        """That of --init, or of --features with no audio. What is wrong with either shows when the job reads it."""
        with suppress(UserError):
            if self.features and not self.audio:
                return open_features(self.features, self.file_row_seconds).encoder
            if self.init:
                return read_encoder(storage.join(self.init, "config.json"))
        return None

    def _overruled_by(self, fixed: Encoder) -> dict[str, str]:
        """A setting that agrees with the encoder has its effect."""
        models = self.encoding.model or fixed.model, self.encoding.text_model or fixed.text_model
        wanted = Encoder(self.encoder, *models, self.encoding.row_seconds).as_it_is_now()
        names = [
            name
            for name in wanted.differences(fixed)
            if name == "encoder" or getattr(self.encoding, name.removeprefix("encoding."))
        ]
        return dict.fromkeys(names, f"with --{'init' if self.audio else 'features'}, whose encoder is {fixed}")


@dataclass(frozen=True, kw_only=True)
class UvcomTraining(RetrievalSettings):
    out: str = field(default="runs/uvcom_train", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI that every worker can reach. Repeat the command to resume."""
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(1e-4, 0, 1e-4, 0.1))
    uvcom: UvcomSettings = field(default_factory=UvcomSettings)

    @property
    def backbone(self) -> UvcomSettings:
        return self.uvcom


@dataclass(frozen=True, kw_only=True)
class SfabdTraining(RetrievalSettings):
    out: str = field(default="runs/sfabd_train", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI that every worker can reach. Repeat the command to resume."""
    epochs: int = 12
    """The number of passes over the training set. A larger number makes a finished or stopped run go on."""
    batch: int = 8
    """The batch size over all workers together, in queries for UVCOM and in recordings for SFABD."""
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(1e-3, 0, 1e-5, 5, beta2=0.99))
    evidence: EvidenceSettings = field(default_factory=lambda: EvidenceSettings(model_share=0.7))
    sfabd: SfabdSettings = field(default_factory=SfabdSettings)

    @property
    def backbone(self) -> SfabdSettings:
        return self.sfabd
