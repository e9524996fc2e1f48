"""The settings of the language-model jobs, for any task. This imports nothing heavy, so that --help is quick."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from actors.compute import Compute
from earwitness.errors import require
from earwitness.models.adapters import LoraSettings
from earwitness.models.engine import Sampling
from earwitness.optimizer import Optimizer
from earwitness.rl.drawing import Drawing
from earwitness.rl.objective import ObjectiveSettings
from earwitness.rl.prompts import ChatSettings
from earwitness.rl.rewards import RewardSettings
from earwitness.runs.checkpoints import KEPT, require_some_kept
from earwitness.runs.trackers import Tracking
from earwitness.settings import FREE, INPUT, OUTPUT

MOST_OVERLAP_STEPS = 8
TEXT_REWARDS = {"exact_match": 1.0, "wer": 1.0}
_SAMPLER = tuple(f"sampling.{name}" for name in ("completions", "temperature", "top_k", "top_p"))
_LEARNER = tuple(f"compute.{name}" for name in ("gradient_checkpointing", "micro_batch_tokens", "share_weights"))


@dataclass(frozen=True)
class Reporting:
    """How often a run evaluates, saves and logs. These may change when it resumes."""

    dev_every: int = 50
    """Steps between evaluations on the dev set; 0 evaluates only at the ends."""
    checkpoint_every: int = 10
    """Steps between checkpoints."""
    keep_checkpoints: int | None = KEPT
    """How many of the latest checkpoints are kept; null keeps all."""
    rollout_groups: int = 4
    """Groups of each step that go to rollouts.jsonl."""

    def __post_init__(self) -> None:
        require(self.checkpoint_every >= 1, "reporting.checkpoint_every must be 1 or more.")
        require_some_kept(self.keep_checkpoints)
        require(min(self.dev_every, self.rollout_groups) >= 0, "dev_every and rollout_groups must be 0 or more.")

    def evaluates(self, step: int, last: int) -> bool:
        return step == last or bool(self.dev_every and step % self.dev_every == 0)

    def saves(self, step: int, last: int) -> bool:
        return step == last or step % self.checkpoint_every == 0


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    job: ClassVar[str]
    model: str | None = field(default=None, metadata=INPUT | {"model": True})
    """A hub id, a folder or a URI."""
    adapter: str | None = field(default=None, metadata=INPUT)
    """A LoRA adapter to go on from: its folder, or a run's checkpoint."""
    train: str | None = field(default=None, metadata=INPUT)
    """The training rows: JSONL, JSON, CSV or Parquet."""
    dev: str | None = field(default=None, metadata=INPUT)
    """The rows for the verdict."""
    audio_root: str | None = field(default=None, metadata=INPUT)
    """Where relative audio paths start. By default, beside the file that names them."""
    skip_bad: bool = field(default=False, metadata=FREE)
    """List and leave out training rows with a problem, instead of stopping."""
    out: str = field(default="runs/train", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    steps: int = 400
    """The number of updates in all. A larger number makes a finished or stopped run go on."""
    questions_per_step: int = 32
    """The number of rows in an update, over all learners together."""
    seed: int = 0
    """The seed of the new adapter, of the order of the rows and of the sampling."""
    learners: int = field(default=1, metadata=FREE)
    """The number of ZeRO-2 ranks that train."""
    engines: int = field(default=1, metadata=FREE)
    """The number of engines that sample and evaluate."""
    prompt: ChatSettings = field(default_factory=ChatSettings)
    sampling: Sampling = field(default_factory=Sampling)
    lora: LoraSettings = field(default_factory=LoraSettings)
    optimizer: Optimizer = field(default_factory=Optimizer)
    reporting: Reporting = field(default_factory=Reporting, metadata=FREE)
    tracking: Tracking = field(default_factory=Tracking, metadata=FREE)
    compute: Compute = field(default_factory=Compute, metadata=FREE)

    def __post_init__(self) -> None:
        for name in ("steps", "questions_per_step", "learners", "engines"):
            require(getattr(self, name) >= 1, f"--{name} must be 1 or more.")
        require(self.seed >= 0, "--seed must be 0 or more.")

    def unused(self) -> dict[str, str]:
        unused = self.compute.unused() | ({"lora": "with --adapter, which keeps its own shape"} if self.adapter else {})
        unused |= self.tracking.unused()
        return unused | ({"reporting.dev_every": "without --dev"} if self.train and not self.dev else {})


@dataclass(frozen=True, kw_only=True)
class RewardedSettings(LoopSettings):
    rewards: dict[str, float] = field(default_factory=TEXT_REWARDS.copy)
    """Each reward's weight, by its name: a built-in one, package.module:function or file.py:function."""
    reward: RewardSettings = field(default_factory=RewardSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = self.rewards.values()
        require(any(weights) and all(map(math.isfinite, weights)), "Give --rewards finite weights, not all 0.")

    def unused(self) -> dict[str, str]:
        return super().unused() | {f"reward.{name}": why for name, why in self.reward.unused(self.rewards).items()}


@dataclass(frozen=True, kw_only=True)
class RlSettings(RewardedSettings):
    objective: Literal["gdpo", "grpo", "dr_grpo", "dapo"] = "gdpo"
    """How rewards become advantages, and by default what the loss is divided by."""
    divisor: Literal["completion", "step", "constant"] | None = None
    """Divide by each completion's length, by the step's tokens, or by a constant. By default, as --objective does."""
    mask_truncated: bool = False
    """Leave completions that reached --sampling.max_tokens out of the loss."""
    dynamic_sampling: bool = False
    """Draw more rows until every group of a step has an advantage."""
    max_rounds: int = 4
    """The most times that dynamic sampling draws --questions_per_step rows for one step."""
    kl_weight: float = 0.0
    """The weight of the KL divergence from the model that the run started with."""
    overlap: bool = False
    """Sample later steps during this one, with an older adapter, so that the engines stay busy."""
    overlap_steps: int = 1
    """How many updates older that adapter is."""
    check: bool = field(default=False, metadata=FREE)
    """Run two steps, keep nothing, and print completions, the gap, peak memory and the projected time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.sampling.completions >= 2 and self.sampling.temperature > 0,
            "RL compares completions: set sampling.completions to 2 or more, and the temperature above 0.",
        )
        require(self.kl_weight >= 0, "--kl_weight must be 0 or more.")
        require(self.max_rounds >= 1, "--max_rounds must be 1 or more.")
        require(
            1 <= self.overlap_steps <= MOST_OVERLAP_STEPS, f"--overlap_steps must be from 1 to {MOST_OVERLAP_STEPS}."
        )

    def unused(self) -> dict[str, str]:
        unused = super().unused() | ({} if self.overlap else {"overlap_steps": "without --overlap"})
        return unused | ({} if self.dynamic_sampling else {"max_rounds": "without --dynamic_sampling"})

    @property
    def lag(self) -> int:
        return self.overlap_steps if self.overlap else 0

    @property
    def algorithm(self) -> ObjectiveSettings:
        return ObjectiveSettings(
            self.objective, self.divisor, self.mask_truncated, self.kl_weight, self.sampling.max_tokens
        )

    @property
    def drawing(self) -> Drawing:
        rounds = self.max_rounds if self.dynamic_sampling else 1
        return Drawing(self.steps, self.questions_per_step, self.seed, self.sampling, self.algorithm, rounds)


@dataclass(frozen=True, kw_only=True)
class SupervisedSettings(LoopSettings):
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(learning_rate=1e-4))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.model and self.train, "Give --model and --train.")

    def unused(self) -> dict[str, str]:
        names = (*_SAMPLER, "reporting.rollout_groups")
        unused = super().unused() | dict.fromkeys(names, "in supervised training, which samples nothing")
        if self.dev:
            return unused
        return unused | ({"engines": "without --dev, since no engine starts"} if self.engines != 1 else {})


@dataclass(frozen=True, kw_only=True)
class GdpoTrainSettings(RlSettings):
    job: ClassVar[str] = "gdpo_train"
    out: str = field(default="runs/gdpo_train", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.model and self.train, "Give --model and --train.")


@dataclass(frozen=True, kw_only=True)
class SftTrainSettings(SupervisedSettings, RewardedSettings):
    job: ClassVar[str] = "sft_train"
    out: str = field(default="runs/sft_train", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    rewards: dict[str, float] = field(default_factory=TEXT_REWARDS.copy)
    """The rewards that judge replies to --dev, each with its weight in choosing the best adapter."""
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(learning_rate=1e-4))

    def unused(self) -> dict[str, str]:
        return super().unused() | ({} if self.dev else dict.fromkeys(("rewards", "reward"), "without --dev"))


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    model: str = field(metadata=INPUT)
    """A hub id, a folder or a URI."""
    adapter: str | None = field(default=None, metadata=INPUT)
    """A LoRA adapter for the model: its folder, or a run's checkpoint."""
    audio_root: str | None = field(default=None, metadata=INPUT)
    """Where relative audio paths start. By default, beside the file that names them."""
    max_tokens: int = 512
    """A reply is truncated after this many tokens."""
    seed: int = 0
    """The seed of every random choice."""
    engines: int = field(default=1, metadata=FREE)
    """The number of engines that reply."""
    compute: Compute = field(default_factory=Compute, metadata=FREE)

    def __post_init__(self) -> None:
        require(min(self.engines, self.max_tokens) >= 1, "--engines and --max_tokens must be 1 or more.")
        require(self.seed >= 0, "--seed must be 0 or more.")

    def unused(self) -> dict[str, str]:
        return self.compute.unused() | dict.fromkeys(_LEARNER, "in a job that trains nothing")
