import numpy as np
import pytest
import torch

from earwitness.models.engine import Sampling
from earwitness.models.local_engine import TransformersEngine
from earwitness.qa.answering import Answering, answer
from earwitness.qa.prompts import PromptSettings, letter_ids, make_prompt
from earwitness.rl.prompts import EMPTY_THOUGHT
from tests.helpers import ask, plain_logprobs

PLAIN, NO_THINKING = PromptSettings(), PromptSettings(thinking=False)


@pytest.fixture
def engine(family):
    return TransformersEngine(family)


def favour(engine, token, question=None):
    """Make the model start its reply to `question`, or to `ask()`, with `token`."""
    network = engine.network
    hidden = network(network.batch([make_prompt(engine.family, question or ask(), PLAIN)]))[-1]
    network.head.weight = torch.nn.Parameter(network.head.weight.clone(), requires_grad=False)
    network.head.weight[token] = 20 * hidden / hidden.square().sum()


def test_letter_scores_are_normalised_and_report_their_mass(engine, family):
    question = ask(["a", "b", "c"])
    (scores,) = answer(engine, [question], Answering(PLAIN, "scores"))
    raw = plain_logprobs(engine.network, make_prompt(family, question, PLAIN))[0, letter_ids(family, 3)]
    np.testing.assert_allclose(scores.logprobs, raw.log_softmax(dim=0), atol=1e-4)
    assert scores.views[0].letter_mass == pytest.approx(raw.exp().sum().item(), rel=1e-3)
    assert scores.answer == question.choices[raw.argmax()]


def test_a_model_that_would_think_is_scored_after_an_empty_thought(engine, family):
    favour(engine, family.encode_controls("<think>")[0])
    (thinking,), (filled,) = (answer(engine, [ask()], Answering(prompt, "scores")) for prompt in (PLAIN, NO_THINKING))
    np.testing.assert_allclose(thinking.logprobs, filled.logprobs, atol=1e-5)
    assert family.decode(make_prompt(family, ask(), NO_THINKING).ids).endswith("assistant\n" + EMPTY_THOUGHT)


def test_a_reply_with_no_letter_is_counted_and_still_gets_an_answer(engine, family):
    favour(engine, family.encode_controls("<think>")[0])
    (scores,) = answer(engine, [ask()], Answering(PLAIN, max_tokens=4))
    ((written,),) = engine.sample([make_prompt(family, ask(), PLAIN)], Sampling(1, 4, temperature=0))
    (view,) = scores.views
    assert (view.text, view.cut_off) == (family.decode(written.ids), True)
    assert view.choice is None
    assert scores.answer == scores.choices[scores.logprobs.argmax()]


@pytest.mark.parametrize(("letter", "writes"), [(2, False), (0, True), (4, True)])
def test_a_bare_valid_letter_saves_the_writing_pass_unless_it_could_be_a_word(engine, family, letter, writes):
    favour(engine, letter_ids(family)[letter])
    (scores,) = answer(engine, [ask()], Answering(PLAIN, max_tokens=1))
    assert (scores.views[0].text is not None) == writes
    assert scores.views[0].choice == (letter if letter < 4 else None)


@pytest.mark.parametrize(("first", "writes"), [("C major", True), ("cat", True), ("G major", False)])
def test_a_letter_that_may_begin_another_choices_text_is_not_yet_the_answer(engine, family, first, writes):
    question = ask([first, "D major", "Chords", "E minor"])
    favour(engine, letter_ids(family)[2], question)
    (scores,) = answer(engine, [question], Answering(PLAIN, max_tokens=1))
    assert (scores.views[0].text is not None) == writes
