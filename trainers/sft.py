"""The supervised loop: the gold letter, with or without written reasoning before it."""

import logging
import re

from earwitness.errors import report_or_skip, require
from earwitness.models.family import Family
from earwitness.qa.prompts import letter_ids, make_prompt
from earwitness.qa.questions import Question
from earwitness.rl.examples import Example, Objective, Target
from earwitness.rl.prompts import EMPTY_THOUGHT
from trainers.inputs import Inputs
from trainers.settings import SftSettings
from trainers.training import Training

log = logging.getLogger(__name__)


def train_sft(training: Training, settings: SftSettings) -> None:
    family = training.inputs.family
    for step in training.steps(settings.steps):
        examples = [sft_example(family, question, settings) for question in training.questions(step)]
        training.update(examples, Objective(len(examples)))


def sft_example(family: Family, question: Question, settings: SftSettings) -> Example:
    thought = _thought(family, question.reasoning) if settings.learn == "reasoning" else []
    ids = (*thought, letter_ids(family, min(question.gold) + 1)[-1], family.stop_ids[0])
    return Example(make_prompt(family, question, settings.prompt), (Target(ids),))


def check_reasoning(inputs: Inputs, settings: SftSettings) -> None:
    """A model that learns to think past the completion limit is cut off before it answers."""
    written = [question for question in inputs.train if question.reasoning.strip()]
    require(written, f"{settings.train} has no `reasoning` or `gemini_cot` to learn. Use --learn letters.")
    if len(written) < len(inputs.train):
        log.warning("%d rows have no reasoning, and teach an empty think block.", len(inputs.train) - len(written))
    lengths = ((question, len(_thought(inputs.family, question.reasoning)) + 2) for question in written)
    problems = [
        f"{question.place}: reasoning and answer take {length} tokens. Raise --sampling.max_tokens to that."
        for question, length in lengths
        if length > settings.sampling.max_tokens
    ]
    report_or_skip(str(settings.train), problems, written)


def _thought(family: Family, reasoning: str) -> list[int]:
    wrapped = re.match(r"\s*<think>(.*)</think>", reasoning, re.DOTALL)
    if not (text := (wrapped[1] if wrapped else reasoning).strip()):
        return family.encode_controls(EMPTY_THOUGHT)
    return [*family.encode_controls("<think>"), *family.encode(f"\n{text}\n"), *family.encode_controls("</think>\n\n")]
