from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from earwitness.models.lora import Lora
from earwitness.rl.examples import Example, Objective, Target, micro_batches
from earwitness.rl.loss import policy_loss
from tests.helpers import CLIPS, assert_close, gradient, plain_logprobs, plain_loss, random_examples, scaled


@pytest.fixture
def lora(network, adapter):
    return Lora(network, adapter)


@pytest.mark.parametrize("objective", [Objective(24), Objective(24, stale=True), Objective(24, kl_weight=0.1)])
def test_the_fast_gradient_is_the_plain_one(family, network, lora, adapter, objective):
    examples, reference = random_examples(family, 3), partial(lora.swapped, lora.tensors(scaled(adapter, 0.5)))
    plain = plain_loss(network, examples, objective, reference)
    fast, _ = policy_loss(network, examples, objective, reference, logit_rows=7)
    assert fast.item() == pytest.approx(plain.item(), abs=1e-4)
    assert_close(gradient(fast, lora), gradient(plain, lora))


def test_micro_batches_add_up(family, network, lora):
    examples = random_examples(family, 4)
    parts = [gradient(policy_loss(network, some, Objective(24))[0], lora) for some in micro_batches(examples, 150)]
    assert len(parts) > 1
    assert_close(sum(parts), gradient(policy_loss(network, examples, Objective(24))[0], lora))


def test_a_small_gap_does_not_silence_a_long_stale_completion(family, network, lora):
    prompt, ids = (
        family.prompt("?", CLIPS[0].cropped(1)),
        tuple(np.random.default_rng(0).integers(0, 400, 512).tolist()),
    )
    own = plain_logprobs(network, prompt, ids)[range(512), ids].detach()
    example = Example(prompt, (Target(ids, 1, tuple((own - 0.012).tolist())),))
    fresh, stale = (gradient(policy_loss(network, [example], Objective(1, old))[0], lora) for old in (False, True))
    assert_close(stale, fresh * np.exp(0.012), 1e-3)


def test_entropy_is_that_of_the_whole_distribution(family, network):
    example = random_examples(family, 1)[0]
    example = replace(example, targets=example.targets[:1])
    logprobs = plain_logprobs(network, example.prompt, example.targets[0].ids)[:-1]
    _, sums = policy_loss(network, [example], Objective(1))
    assert sums["entropy"] == pytest.approx(
        torch.distributions.Categorical(logits=logprobs).entropy().sum().item(), rel=1e-4
    )
