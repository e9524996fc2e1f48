"""Real DeepSpeed ZeRO-2 in Ray actors, against plain PyTorch. Adam's first moment shows the gradient."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from actors.compute import Compute, make_plan
from actors.learners import RayLearner
from actors.placement import reserve
from actors.workers import Placement
from earwitness.errors import UserError
from earwitness.models.lora import Lora
from earwitness.models.memory import Limits, MemoryPlan
from earwitness.optimizer import Optimizer
from earwitness.rl.examples import Objective
from earwitness.runs.checkpoints import MOMENTS, Checkpoint
from tests.helpers import PATIENT, assert_close, gradient, plain_loss, random_examples

OBJECTIVE, RATE = Objective(completions=30), 1e-3
ONE_GROUP, SPLIT_AND_RECOMPUTED = Limits(micro_batch_tokens=128), Limits(micro_batch_tokens=1, activation_bytes=0)


@contextmanager
def start_learners(family, adapter, ranks, limits=ONE_GROUP, **compute):
    plan = make_plan(Compute(device="cpu", **compute), 1, ranks, False, 2, 0)
    plan = replace(plan, memory=MemoryPlan(limits))
    with reserve(plan.bundles, "The test's learners", PATIENT) as reservation:
        yield RayLearner(family.model, adapter, Optimizer(clip_norm=0), 0, Placement(plan, reservation))


@pytest.fixture(scope="module")
def two_ranks(cluster, family, adapter):
    with start_learners(family, adapter, 2) as learners:
        yield learners


@pytest.fixture
def fresh(adapter):
    moments = {f"{moment}/{name}": 0 * weight for name, weight in adapter.weights.items() for moment in MOMENTS}
    return Checkpoint(0, moments | {f"weight/{name}": weight for name, weight in adapter.weights.items()})


@pytest.fixture
def learners(two_ranks, fresh):
    two_ranks.restore(fresh)
    return two_ranks


def flat(checkpoint, kind):
    return np.concatenate([tensor.ravel() for tensor in checkpoint.part(kind).values()])


@pytest.mark.parametrize(("first", "second"), [(1, 0), (1, 1), (3, 1), (3, 0), (0, 2), (5, 0)])
def test_any_split_of_micro_batches_gives_the_plain_gradient(learners, family, network, adapter, first, second):
    examples, lora = random_examples(family, first + second), Lora(network, adapter)
    metrics = learners.update([examples[:first], examples[first:]], OBJECTIVE, RATE)
    wanted = gradient(plain_loss(network, examples, OBJECTIVE), lora)
    assert_close(flat(learners.checkpoint(1), "exp_avg") / 0.1, wanted)
    assert metrics["train/grad_norm"] == pytest.approx(wanted.norm().item(), rel=1e-3)
    np.testing.assert_equal(*(rank.weights for rank in learners.pool.gather("adapter")))


def test_two_ranks_equal_one_through_idle_steps_and_a_checkpoint_moves_between_them(learners, family, adapter):
    examples = random_examples(family, 4)
    steps = [(examples[:3], examples[3:]), (examples[:3], []), ([], []), (examples[:1], examples[1:2])]
    states = []
    for step, shards in enumerate(steps, 1):
        learners.update(shards, OBJECTIVE, RATE)
        states.append(learners.checkpoint(step))
    assert_close(flat(states[2], "exp_avg"), 0.9 * flat(states[1], "exp_avg"), 1e-6)  # The idle step still stepped.
    with start_learners(family, adapter, 1, SPLIT_AND_RECOMPUTED) as one:
        for done in (0, 2):
            if done:
                one.restore(states[done - 1])
            for shards in steps[done:]:
                one.update([[*shards[0], *shards[1]]], OBJECTIVE, RATE)
            for kind in ("weight", *MOMENTS):
                assert_close(flat(one.checkpoint(4), kind), flat(states[-1], kind), 1e-3)


def test_a_gradient_that_is_not_finite_never_reaches_the_optimizer(learners, family, fresh):
    (example,) = random_examples(family, 1)
    poisoned = replace(example, targets=(replace(example.targets[0], advantage=float("nan")),))
    with pytest.raises(UserError, match="not finite"):
        learners.update([[example], [poisoned]], OBJECTIVE, RATE)
    np.testing.assert_equal(learners.checkpoint(0).tensors, fresh.tensors)


def run_out_of_memory_above(learner, tokens):
    """In the backward pass of a later micro-batch, when some of the gradient has been added up."""
    passes = []

    def allocate(module, inputs, output):
        passes.append(output.shape[1])
        if len(passes) > 1 and output.shape[1] > tokens:
            output.register_hook(lambda _: torch.empty(1 << 50))

    learner.fault = learner.network.decoder.norm.register_forward_hook(allocate)


def mend(learner):
    learner.fault.remove()


def micro_batch_tokens(learner):
    return learner.gradients.limits.micro_batch_tokens


def test_running_out_of_memory_on_one_rank_halves_every_ranks_micro_batch_and_redoes_the_step(
    learners, family, network, adapter, fresh, caplog
):
    examples, lora = random_examples(family, 1) * 4, Lora(network, adapter)
    assert 32 < len(examples[0].prompt.ids) < examples[0].tokens < 128
    planned = learners.checkpoint(0)
    learners.pool.ask(1, run_out_of_memory_above, len(examples[0].prompt.ids) + 6)
    learners.update([examples[:1], examples[1:]], OBJECTIVE, RATE)
    learners.pool.ask(1, mend)
    state, (first, second) = learners.checkpoint(1), learners.pool.gather(micro_batch_tokens)
    assert_close(flat(state, "exp_avg") / 0.1, gradient(plain_loss(network, examples, OBJECTIVE), lora))
    assert first == second < 128
    assert "ran out of memory. Going on with micro-batches of 64 tokens" in caplog.text
    learners.restore(planned)
    assert learners.pool.gather(micro_batch_tokens) == [128, 128]
    learners.restore(state)
    assert learners.pool.gather(micro_batch_tokens) == [first, first]

    learners.restore(planned)
    learners.pool.ask(1, run_out_of_memory_above, 0)
    with pytest.raises(UserError, match="out of memory on a single sequence"):
        learners.update([examples[:1], examples[1:]], OBJECTIVE, RATE)
    learners.pool.ask(1, mend)
    np.testing.assert_equal(learners.checkpoint(0).tensors, fresh.tensors)
    learners.restore(planned)


def test_a_checkpoint_is_three_adapters_and_no_base_weight(learners, adapter):
    tensors = learners.checkpoint(0).tensors
    assert all(".lora_" in name for name in tensors)
    assert sum(t.nbytes for t in tensors.values()) == 3 * sum(w.nbytes for w in adapter.weights.values())


def dtypes(learner):
    return {parameter.requires_grad: parameter.dtype for parameter in learner.network.parameters()}


def test_with_a_bfloat16_base_an_update_at_the_papers_rate_survives(cluster, family, network, adapter):
    examples = random_examples(family, 2)
    with start_learners(family, adapter, 1, SPLIT_AND_RECOMPUTED, dtype="bfloat16") as learners:
        assert learners.pool.ask(0, dtypes) == {False: torch.bfloat16, True: torch.float32}
        learners.update([examples], OBJECTIVE, 7e-7)
        state, sent = learners.checkpoint(1), learners.publish().fetch()
    for name, tensor in sent.tensors().items():
        torch.testing.assert_close(tensor, torch.tensor(state.part("weight")[name]).bfloat16(), rtol=0, atol=0)
    moved = np.concatenate([(weight - adapter.weights[name]).ravel() for name, weight in state.part("weight").items()])
    assert np.median(np.abs(moved)) == pytest.approx(7e-7, rel=0.05)
    lora = Lora(network, adapter)
    assert np.corrcoef(flat(state, "exp_avg"), gradient(plain_loss(network, examples, OBJECTIVE), lora))[0, 1] > 0.99
