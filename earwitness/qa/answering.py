"""Asking an engine: letter scores for every view and, where those do not settle it, a written answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from earwitness.data.uploads import as_submitted
from earwitness.errors import require
from earwitness.models.engine import AdapterVersion, Engine, NextToken
from earwitness.models.prompt import Prompt
from earwitness.qa.prompts import PromptSettings, letter_ids, make_prompt
from earwitness.qa.questions import LETTERS, Question
from earwitness.qa.rewards import Attempt, read_attempt
from earwitness.qa.scores import Scores, View
from earwitness.qa.views import view_orders
from earwitness.rl.prompts import EMPTY_THOUGHT

WORDS = ("A", "I")
"""Letters that also begin sentences, so that only what follows tells whether they are the answer."""


@dataclass(frozen=True)
class Answering:
    """How a question is answered."""

    prompt: PromptSettings
    by: Literal["generation", "scores"] = "generation"
    max_tokens: int = 512
    views: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        require(1 <= self.views <= 1000, "--views must be from 1 to 1000.")


def answer(
    engine: Engine, questions: Sequence[Question], settings: Answering, version: AdapterVersion | None = None
) -> list[Scores]:
    family = engine.family
    orders = [view_orders(question, settings.views, settings.seed) for question in questions]
    shown = [question.reordered(order) for question, own in zip(questions, orders, strict=True) for order in own]
    prompts = [make_prompt(family, question, settings.prompt) for question in shown]
    letters = letter_ids(family, max(len(question.choices) for question in questions))
    written: dict[int, Attempt] = {}
    if settings.by == "generation":
        bare = [{letters[n] for n in _plain_letters(view)} for view in shown]
        replies = engine.reply(prompts, letters, bare, settings.max_tokens, version)
        first = [token for token, _ in replies]
        written = {i: read_attempt(family, shown[i], text) for i, (_, text) in enumerate(replies) if text}
    else:
        first = engine.score(prompts, letters, version)
    scored = _past_thinking(engine, prompts, letters, first, version) if settings.prompt.thinking else first

    flat = (order for own in orders for order in own)
    views = (_view(order, scored[index], written.get(index)) for index, order in enumerate(flat))
    source = family.model.source
    return [
        Scores(question.id, question.choices, as_submitted(source.name), [next(views) for _ in own], source.digest)
        for question, own in zip(questions, orders, strict=True)
    ]


def _plain_letters(question: Question) -> list[int]:
    """The positions whose letter, as a reply's first token, settles the answer.

    A reply may also be a choice's own text, so "C" settles nothing if another choice is "C major" or "cat".
    """
    starts = [text.lstrip()[:1].upper() for text in question.texts]
    return [
        place
        for place, letter in enumerate(LETTERS[: len(starts)])
        if letter not in (*WORDS, *starts[:place], *starts[place + 1 :])
    ]


def _past_thinking(
    engine: Engine,
    prompts: Sequence[Prompt],
    letters: Sequence[int],
    first: Sequence[NextToken],
    version: AdapterVersion | None,
) -> list[NextToken]:
    """Where the model would start to think, score the letters after an empty thought instead."""
    fill = engine.family.encode_controls(EMPTY_THOUGHT)
    thinking = [index for index, token in enumerate(first) if token.likeliest == fill[0]]
    filled = engine.score([prompts[index].followed_by(fill) for index in thinking], letters, version)
    replaced = dict(zip(thinking, filled, strict=True))
    return [replaced.get(index, token) for index, token in enumerate(first)]


def _view(order: Sequence[int], scored: NextToken, attempt: Attempt | None) -> View:
    logprobs = scored.logprobs[: len(order)].astype(float)
    total = np.logaddexp.reduce(logprobs)
    place = attempt.choice if attempt else int(logprobs.argmax())
    return View(
        order=order,
        logprobs=(logprobs - total)[np.argsort(order)].tolist(),
        letter_mass=float(np.exp(total)),
        choice=None if place is None else order[place],
        text=attempt.text if attempt else None,
        cut_off=bool(attempt and attempt.cut_off),
    )
