"""Audio-contrastive diagnosis: how much the audio helps with each question, and which of six groups it is in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from earwitness.errors import require
from earwitness.models.engine import AdapterVersion, Engine
from earwitness.qa.answering import Answering, answer
from earwitness.qa.questions import Question, silenced

SHARES = {
    "coverage": 0.32,
    "ambiguous_hard": 0.25,
    "audio_anchor": 0.15,
    "shortcut_boundary": 0.08,
    "confident_wrong": 0.15,
    "recoverable": 0.05,
}
"""Each group's share of a reservoir: Table 1 of the paper."""


@dataclass(frozen=True)
class Mining:
    """How questions are grouped and drawn."""

    size: int | None = None
    """Rows in the reservoir: by default 12,800, or what the steps use; and no more than there are questions."""
    high_quantile: float = 0.75
    """A gain above this quantile is high."""
    low_quantile: float = 0.25
    """A gain below this quantile is low."""
    confidence_quantile: float = 0.5
    """A probability from this quantile up is confident."""
    letter_weights: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.3)
    """How often the gold choice of a four-choice row is put at A, B, C and D."""

    def __post_init__(self) -> None:
        require(self.size is None or self.size >= 1, "mining.size must be 1 or more.")
        ordered = 0 <= self.low_quantile <= self.high_quantile <= 1 and 0 <= self.confidence_quantile <= 1
        require(ordered, "Mining's quantiles must be from 0 to 1, and the low one no more than the high one.")
        require(min(self.letter_weights) > 0, "mining.letter_weights must be above 0.")


def contrast(
    engine: Engine, questions: Sequence[Question], settings: Answering, version: AdapterVersion | None
) -> list[dict[str, Any]]:
    """Answer each question, and score its choices with the audio and with silence of the same length."""
    with_audio = answer(engine, questions, settings, version)
    silent = answer(engine, silenced(questions), replace(settings, by="scores"), version)
    return [
        measure(question, audio.views[0].choice, audio.views[0].logprobs, silence.views[0].logprobs)
        for question, audio, silence in zip(questions, with_audio, silent, strict=True)
    ]


def measure(question: Question, choice: int | None, audio: Sequence[float], silence: Sequence[float]) -> dict[str, Any]:
    """Section 2.2's figures. A text that is listed twice counts as one choice."""

    def measured(text: str) -> tuple[float, float, float]:
        own = [index for index, other in enumerate(question.choices) if other == text]
        confidences = (float(np.exp([logprobs[i] for i in own]).sum()) for logprobs in (audio, silence))
        return _margin(audio, own) - _margin(silence, own), next(confidences), next(confidences)

    gold_gain, gold_confidence, silent_confidence = measured(question.answer)
    predicted_gain, predicted_confidence, _ = (None,) * 3 if choice is None else measured(question.choices[choice])
    return {
        "id": question.id,
        "predicted": choice,
        "correct": choice in question.gold,
        "gold_gain": gold_gain,
        "predicted_gain": predicted_gain,
        "gold_confidence": gold_confidence,
        "predicted_confidence": predicted_confidence,
        "silent_confidence": silent_confidence,
        "audio_logprobs": audio,
        "silent_logprobs": silence,
    }


def assign_groups(rows: Sequence[dict[str, Any]], settings: Mining) -> None:
    """Give each measured row its `group`, the first that fits, and say whether it is `shortcut_prone`."""

    def column(name: str, quantile: float) -> tuple[np.ndarray, float]:
        values = np.array([row[name] for row in rows], float)  # An unparsed answer's None becomes NaN.
        known = values[~np.isnan(values)]
        return values, float(np.quantile(known, quantile)) if len(known) else np.nan

    correct = np.array([row["correct"] for row in rows])
    parsed = np.array([row["predicted"] is not None for row in rows])
    high = np.greater(*column("gold_gain", settings.high_quantile))
    low = np.less(*column("gold_gain", settings.low_quantile))
    misled = np.greater(*column("predicted_gain", settings.high_quantile))
    sure = np.greater_equal(*column("predicted_confidence", settings.confidence_quantile))
    guessable = np.greater_equal(*column("silent_confidence", settings.confidence_quantile))
    tests = {
        "audio_anchor": correct & high,
        "shortcut_boundary": correct & low,
        "recoverable": ~correct & parsed & high,
        "confident_wrong": ~correct & misled & sure,
        "ambiguous_hard": ~correct,
    }
    groups = np.select(list(tests.values()), list(tests), "coverage").tolist()
    for row, group, prone in zip(rows, groups, (tests["shortcut_boundary"] & guessable).tolist(), strict=True):
        row |= {"group": group, "shortcut_prone": prone}


def _margin(logprobs: Sequence[float], own: Sequence[int]) -> float:
    best = max(logprobs[index] for index in own)
    return best - max((value for index, value in enumerate(logprobs) if index not in own), default=best)
