"""What a training run reads, all checked before any weights load."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from earwitness.models.adapters import Adapter
from earwitness.models.family import Family, open_model
from earwitness.problems import load_together
from earwitness.qa import contents, format_1
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings
from earwitness.qa.questions import Question
from earwitness.runs.folder import Record
from trainers.settings import TrainingSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    family: Family
    adapter: Adapter | None
    train: list[Question]
    dev: list[Question]

    @classmethod
    def load(cls, settings: TrainingSettings) -> "Inputs":
        assert settings.model
        family = open_model(settings.model, settings.prompt.time_markers)
        family.require_adapters()
        return cls(family, family.load_adapter(settings.adapter), *load_splits(settings, family))

    @property
    def digests(self) -> Record:
        return model_digests(self.family, self.adapter) | question_digests(train=self.train, dev=self.dev)

    def format_1(self, prompt: PromptSettings) -> Record:
        return model_hashes(self.family, self.adapter) | question_hashes(prompt, train=self.train, dev=self.dev)


def model_digests(family: Family, adapter: Adapter | None) -> Record:
    return {"model": family.model.source.revision, "adapter": adapter.fingerprint if adapter else None}


def question_digests(**files: Sequence[Question]) -> Record:
    return {setting: contents.of_questions(questions) for setting, questions in files.items()}


def model_hashes(family: Family, adapter: Adapter | None) -> Record:
    """As a run of format 1 has them."""
    return model_digests(family, adapter) | {"model": format_1.of_model(family.model.source)}


def question_hashes(prompt: PromptSettings, **files: Sequence[Question]) -> Record:
    """As a run of format 1 has them."""
    return {setting: format_1.of_questions(questions, prompt.crop_seconds) for setting, questions in files.items()}


def load_splits(settings: TrainingSettings, family: Family | None) -> tuple[list[Question], list[Question]]:
    """Dev rows are never skipped: accuracy is over all of them."""

    def load(location: str | None, skip_bad: bool) -> list[Question]:
        options = settings.prompt, settings.audio_root, True, skip_bad, settings.answer_format
        return load_questions(location, family, *options) if location else []

    train, dev = load_together([lambda: load(settings.train, settings.skip_bad), lambda: load(settings.dev, False)])
    if not dev:
        log.warning("With no --dev there will be no verdict.")
    return train, dev
