"""What the multiple-choice jobs add to the settings of any task."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from earwitness.errors import require
from earwitness.optimizer import Optimizer
from earwitness.pocket.settings import NAME as POCKET
from earwitness.pocket.settings import PocketSettings
from earwitness.qa.answering import Answering
from earwitness.qa.contrast import Mining
from earwitness.qa.gold import AnswerFormat
from earwitness.qa.prompts import PromptSettings
from earwitness.settings import FREE, INPUT, OUTPUT, as_dict
from trainers.settings import InferenceSettings, LoopSettings, RlSettings, SupervisedSettings

_POCKET_COMPUTE = {"device": "cpu", "dtype": "float32", "engine": "transformers"}


@dataclass(frozen=True, kw_only=True)
class ChoiceSettings(LoopSettings):
    model: str | None = field(default=None, metadata=INPUT | {"model": True})
    """A hub id, a folder or a URI; or `pocket`, to train a tiny model from nothing."""
    answer_format: AnswerFormat = field(default="auto", metadata=FREE)
    """How question files give their answers: as a choice's text, its letter, or its index from 0 or from 1."""
    answer_by: Literal["generation", "scores"] = "generation"
    """Whether dev answers are the model's written ones or its top letter scores."""
    prompt: PromptSettings = field(default_factory=PromptSettings)
    pocket: PocketSettings = field(default_factory=PocketSettings)

    def unused(self) -> dict[str, str]:
        unused = super().unused() | ({} if self.model in (None, POCKET) else {"pocket": "unless --model is pocket"})
        return unused | ({"answer_by": "without --dev"} if self.train and not self.dev else {})

    @property
    def answering(self) -> Answering:
        return Answering(self.prompt, self.answer_by, self.sampling.max_tokens, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class GdpoSettings(ChoiceSettings, RlSettings):
    job: ClassVar[str] = "adqa_gdpo"
    out: str = field(default="runs/adqa_gdpo", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    mine: bool = True
    """First mine --train, and train on the reservoir. A file that is a reservoir is never mined again."""
    mining: Mining = field(default_factory=Mining)
    rewards: dict[str, float] = field(default_factory=lambda: {"accuracy": 1.0, "format": 0.5})
    """Each reward's weight by name: accuracy, format, another built-in one, module:function or file.py:function."""

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if self.mine:
            unused.pop("answer_by", None)  # Mining answers questions too.
        else:
            unused["mining"] = "with --mine false"
        return unused | ({} if self.train else dict.fromkeys(("audio_root", "answer_format"), "without --train"))


@dataclass(frozen=True, kw_only=True)
class SftSettings(ChoiceSettings, SupervisedSettings):
    job: ClassVar[str] = "adqa_sft"
    out: str = field(default="runs/adqa_sft", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    learn: Literal["letters", "reasoning"] = "letters"
    """The gold letter alone, or a row's `reasoning` or `gemini_cot` in a think block and then the letter."""
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(learning_rate=1e-4))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.learn == "letters" or self.prompt.thinking, "--learn reasoning needs --prompt.thinking true.")

    def unused(self) -> dict[str, str]:
        unused = super().unused()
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
class AskingSettings(InferenceSettings):
    questions: str = field(metadata=INPUT)
    """The questions: JSONL, JSON, CSV or Parquet."""
    answer_format: AnswerFormat = field(default="auto", metadata=FREE)
    """How question files give their answers: as a choice's text, its letter, or its index from 0 or from 1."""
    answer_by: Literal["generation", "scores"] = "generation"
    """Whether an answer is the model's written one or its top letter score."""
    prompt: PromptSettings = field(default_factory=PromptSettings)

    def answering(self, views: int = 1) -> Answering:
        return Answering(self.prompt, self.answer_by, self.max_tokens, views, self.seed)
