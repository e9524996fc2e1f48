"""What a training run reads, all checked before any weights load."""

import logging
from dataclasses import dataclass

from earwitness.adapters import Adapter
from earwitness.models.family import Family, open_model
from earwitness.qa.loading import load_questions
from earwitness.qa.questions import Question, fingerprint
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
    def hashes(self) -> dict[str, str | None]:
        return {
            "model": self.family.model.source.revision,
            "adapter": self.adapter.fingerprint if self.adapter else None,
            "train": fingerprint(self.train),
            "dev": fingerprint(self.dev),
        }


def load_splits(settings: TrainingSettings, family: Family | None) -> tuple[list[Question], list[Question]]:
    """Dev rows are never skipped: accuracy is over all of them."""
    assert settings.train
    train = load_questions(settings.train, family, settings.prompt, settings.audio_root, skip_bad=settings.skip_bad)
    if not settings.dev:
        log.warning("With no --dev there will be no verdict.")
        return train, []
    return train, load_questions(settings.dev, family, settings.prompt, settings.audio_root)
