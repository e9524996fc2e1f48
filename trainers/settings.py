"""The settings of the question-answering loops. This imports nothing heavy, so that --help is quick."""

import math
from dataclasses import dataclass, field
from typing import Literal

from actors.compute import Compute
from earwitness.errors import require
from earwitness.models.adapters import LoraSettings
from earwitness.models.engine import Sampling
from earwitness.optimizer import Optimizer
from earwitness.pocket.settings import NAME as POCKET
from earwitness.pocket.settings import PocketSettings
from earwitness.qa.answering import Answering
from earwitness.qa.contrast import Mining
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.prompts import PromptSettings
from earwitness.settings import FREE, INPUT, OUTPUT, as_dict

_SAMPLER = tuple(f"sampling.{name}" for name in ("completions", "temperature", "top_k", "top_p"))
_LEARNER = tuple(f"compute.{name}" for name in ("gradient_checkpointing", "micro_batch_tokens", "share_weights"))
_POCKET_COMPUTE = {"device": "cpu", "dtype": "float32", "engine": "transformers"}


@dataclass(frozen=True)
class Reporting:
    """How often a run looks at itself. These may change when it resumes."""

    dev_every: int = 50
    """Steps between measurements of dev accuracy; 0 measures only at the ends."""
    checkpoint_every: int = 10
    """Steps between checkpoints."""
    rollout_groups: int = 4
    """Groups of each step that go to rollouts.jsonl."""

    def __post_init__(self) -> None:
        require(self.checkpoint_every >= 1, "reporting.checkpoint_every must be 1 or more.")
        require(min(self.dev_every, self.rollout_groups) >= 0, "dev_every and rollout_groups must be 0 or more.")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    model: str | None = field(default=None, metadata=INPUT | {"model": True})
    """A hub id, a folder or a URI; or `pocket`, to train a tiny model from nothing."""
    adapter: str | None = field(default=None, metadata=INPUT)
    """A LoRA adapter to go on from."""
    train: str | None = field(default=None, metadata=INPUT)
    """The training questions: JSONL, JSON, CSV or Parquet."""
    dev: str | None = field(default=None, metadata=INPUT)
    """The questions for the verdict."""
    audio_root: str | None = field(default=None, metadata=INPUT)
    """Where relative audio paths start. By default, beside their question file."""
    answer_format: AnswerFormat = field(default="auto", metadata=FREE)
    """How question files give their answers: as a choice's text, its letter, or its index from 0 or from 1."""
    skip_bad: bool = field(default=False, metadata=FREE)
    """List and leave out training rows with a problem, instead of stopping."""
    out: str = field(default="runs/adqa", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    steps: int = 400
    """Updates in all."""
    questions_per_step: int = 32
    """The number of questions in an update, over all learners together."""
    seed: int = 0
    """The seed of the new adapter, of the order of the questions and of the sampling."""
    learners: int = field(default=1, metadata=FREE)
    """ZeRO-2 ranks."""
    engines: int = field(default=1, metadata=FREE)
    """Actors that sample and answer."""
    answer_by: Literal["generation", "scores"] = "generation"
    """Whether dev answers are the model's written ones or its top letter scores."""
    prompt: PromptSettings = field(default_factory=PromptSettings)
    sampling: Sampling = field(default_factory=Sampling)
    lora: LoraSettings = field(default_factory=LoraSettings)
    optimizer: Optimizer = field(default_factory=Optimizer)
    pocket: PocketSettings = field(default_factory=PocketSettings)
    reporting: Reporting = field(default_factory=Reporting, metadata=FREE)
    compute: Compute = field(default_factory=Compute, metadata=FREE)

    def __post_init__(self) -> None:
        for name in ("steps", "questions_per_step", "learners", "engines"):
            require(getattr(self, name) >= 1, f"--{name} must be 1 or more.")
        require(self.seed >= 0, "--seed must be 0 or more.")

    def unused(self) -> dict[str, str]:
        unused = {}
        if self.adapter:
            unused["lora"] = "with --adapter, which keeps its own shape"
        if self.model not in (None, POCKET):
            unused["pocket"] = "unless --model is pocket"
        if self.train and not self.dev:
            unused |= dict.fromkeys(("answer_by", "reporting.dev_every"), "without --dev")
        return unused

    @property
    def answering(self) -> Answering:
        return Answering(self.prompt, self.answer_by, self.sampling.max_tokens, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class GdpoSettings(TrainingSettings):
    out: str = field(default="runs/adqa_gdpo", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    mine: bool = True
    """First mine --train, and train on the reservoir. A file that is a reservoir is never mined again."""
    mining: Mining = field(default_factory=Mining)
    rewards: dict[str, float] = field(default_factory=lambda: {"accuracy": 1.0, "format": 0.5})
    """Weights by name: accuracy, format, package.module:function or file.py:function."""
    kl_weight: float = 0.0
    """The weight of the KL divergence from the model that the run started with."""
    overlap: bool = False
    """Sample the next step during the update, with the adapter of one step before."""
    check: bool = field(default=False, metadata=FREE)
    """Run two steps, keep nothing, and print completions, the gap, peak memory and the projected time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.sampling.completions >= 2 and self.sampling.temperature > 0,
            "GDPO compares completions: set sampling.completions to 2 or more, and the temperature above 0.",
        )
        weights = self.rewards.values()
        require(any(weights) and all(map(math.isfinite, weights)), "Give --rewards finite weights, not all 0.")
        require(self.kl_weight >= 0, "--kl_weight must be 0 or more.")

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if self.mine:
            unused.pop("answer_by", None)  # Mining answers questions too.
        else:
            unused["mining"] = "with --mine false"
        return unused | ({} if self.train else dict.fromkeys(("audio_root", "answer_format"), "without --train"))


@dataclass(frozen=True, kw_only=True)
class SftSettings(TrainingSettings):
    out: str = field(default="runs/adqa_sft", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    learn: Literal["letters", "reasoning"] = "letters"
    """The gold letter alone, or a row's `reasoning` or `gemini_cot` in a think block and then the letter."""
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(learning_rate=1e-4))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.model and self.train, "Give --model and --train.")
        require(self.learn == "letters" or self.prompt.thinking, "--learn reasoning needs --prompt.thinking true.")

    def unused(self) -> dict[str, str]:
        names = (*_SAMPLER, "reporting.rollout_groups")
        unused = super().unused() | dict.fromkeys(names, "in supervised training, which samples nothing")
        if self.engines != 1 and not self.dev:
            unused["engines"] = "without --dev, since nothing else is answered"
        if self.model != POCKET:
            return unused
        recipe = "with --model pocket, which follows its own recipe (see --pocket.*)"
        unused |= dict.fromkeys(("steps", "questions_per_step", "lora", "optimizer", "reporting"), recipe)
        # A setting that says just what happens is no mistake.
        untrue = [name for name in ("learners", "engines") if getattr(self, name) != 1]
        untrue += [f"compute.{name}" for name, x in as_dict(self.compute).items() if x != _POCKET_COMPUTE.get(name, ())]
        return unused | dict.fromkeys(untrue, "with --model pocket, which trains in this process, on the CPU")


@dataclass(frozen=True, kw_only=True)
class AskingSettings:
    model: str = field(metadata=INPUT)
    """A hub id, a folder or a URI."""
    adapter: str | None = field(default=None, metadata=INPUT)
    """A LoRA adapter for the model."""
    questions: str = field(metadata=INPUT)
    """JSONL, JSON, CSV or Parquet."""
    audio_root: str | None = field(default=None, metadata=INPUT)
    """Where relative audio paths start. By default, beside their question file."""
    answer_format: AnswerFormat = field(default="auto", metadata=FREE)
    """How question files give their answers: as a choice's text, its letter, or its index from 0 or from 1."""
    answer_by: Literal["generation", "scores"] = "generation"
    """Whether an answer is the model's written one or its top letter score."""
    max_tokens: int = 512
    """A written answer is cut off after this many tokens."""
    seed: int = 0
    """The seed of the shuffled orders of choices, and of the draw of a reservoir."""
    engines: int = field(default=1, metadata=FREE)
    """Actors that answer."""
    prompt: PromptSettings = field(default_factory=PromptSettings)
    compute: Compute = field(default_factory=Compute, metadata=FREE)

    def __post_init__(self) -> None:
        require(min(self.engines, self.max_tokens) >= 1, "--engines and --max_tokens must be 1 or more.")
        require(self.seed >= 0, "--seed must be 0 or more.")

    def unused(self) -> dict[str, str]:
        return dict.fromkeys(_LEARNER, "in a job that trains nothing")

    def answering(self, views: int = 1) -> Answering:
        return Answering(self.prompt, self.answer_by, self.max_tokens, views, self.seed)
