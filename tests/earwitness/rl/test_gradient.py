"""The learner's arithmetic: split groups, partial recomputing, compiling, and the check that guards them."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from earwitness.data.audio import Clip
from earwitness.models import layers
from earwitness.models.adapters import LoraSettings
from earwitness.models.attention import BLOCK, TreeAttention, block_mask, dense_mask
from earwitness.models.family import open_model
from earwitness.models.lora import Lora
from earwitness.models.memory import Limits
from earwitness.models.packing import pack
from earwitness.models.prompt import Prompt
from earwitness.models.step_audio import StepAudio
from earwitness.rl.examples import Example, Objective, Target, micro_batches
from earwitness.rl.gradient import Gradients
from tests.helpers import CLIPS, assert_close, gradient, plain_loss, random_examples, scaled
from tests.omni import write_qwen25_omni
from tests.syncs import count_syncs
from trainers.probes import perturbed

CPU = torch.device("cpu")


@pytest.fixture
def gradients(family, network, adapter):
    """Its KL term is measured from another adapter than the present one."""
    lora = Lora(network, scaled(adapter, 0.5))
    made = Gradients(network, lora, family.sizes, Limits())
    lora.load(adapter)
    return made


def assert_plain(gradients, examples, objective):
    compiled = gradients.layers.compiled
    wanted = gradient(plain_loss(gradients.network, examples, objective, gradients.reference), gradients.lora)
    assert_close(gradients(examples, objective)[0], wanted)
    assert gradients.layers.compiled is compiled


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("tokens", [1, 70, 4096])
@pytest.mark.parametrize("room", [0, np.inf])
def test_split_recomputed_and_compiled_gradients_are_the_plain_one(family, gradients, compiled, tokens, room):
    gradients.limits = Limits(min(tokens, 1024), room, logit_rows=7)
    if compiled:
        gradients.audio = StepAudio(gradients.network)
        gradients.layers.compile("aot_eager")
    assert_plain(gradients, random_examples(family, 2), Objective(12, stale=True, kl_weight=0.1))


def test_only_as_many_layers_are_recomputed_as_need_to_be(family, gradients):
    examples, sizes, runs = random_examples(family, 1), gradients.layers.sizes, []
    for depth, layer in enumerate(gradients.network.decoder.layers):
        layer.input_layernorm.register_forward_pre_hook(lambda *_, depth=depth: runs.append(depth))
    tokens = len(
        gradients.network.batch([examples[0].prompt.followed_by(t.ids[:-1]) for t in examples[0].targets]).packed.ids
    )
    for count in range(sizes.layers + 1):
        gradients.limits = Limits(activation_bytes=sizes.activations(tokens, 1, count))
        runs.clear()
        gradients(examples, Objective(6))
        assert sorted(runs) == sorted([*range(sizes.layers), *range(count)])
        assert_plain(gradients, examples, Objective(6))


@given(
    st.lists(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=30), min_size=1, max_size=9)), st.integers(1, 90)
)
def test_micro_batches_hold_every_target_once_and_pass_their_size_only_for_one_sequence(groups, tokens):
    examples = [
        Example(Prompt((number,) * 10, CLIPS[0]), tuple(Target(tuple(ids), place) for place, ids in enumerate(group)))
        for number, group in enumerate(groups)
    ]

    def pairs(some):
        return sorted((example.prompt.ids, t.ids, t.advantage) for example in some for t in example.targets)

    batches = list(micro_batches(examples, tokens))
    assert pairs(part for batch in batches for part in batch) == pairs(examples)
    for batch in batches:
        assert sum(part.tokens for part in batch) <= tokens or len({pair[:2] for pair in pairs(batch)}) == 1


@given(st.integers(1, 20_000))
def test_a_compiled_layer_sees_few_lengths(size):
    lengths = {layers.padded_length(tokens, size) for tokens in range(1, size + 1, 17)}
    assert len(lengths) <= layers.SHAPES
    assert all(length % BLOCK == 0 for length in lengths)
    assert size <= layers.padded_length(size, size) <= 1.125 * size + BLOCK
    assert len({layers.padded_length(tokens, size) for tokens in range(size, 8 * size, 17)}) <= 14


def test_one_graph_serves_every_layer_and_every_batch_of_a_length(family, gradients):
    graphs = []
    torch.compiler.reset()
    gradients.limits = Limits(1024)
    gradients.layers.compile(lambda graph, _: graphs.append(graph) or graph)
    for seed in range(3):
        gradients(random_examples(family, 1, seed), Objective(6))
    assert len(graphs) == 1


@pytest.mark.parametrize("seed", range(3))
def test_flex_attentions_mask_is_the_trees(seed):
    rng = np.random.default_rng(seed)
    prompts = [rng.integers(0, 99, rng.integers(100, 400)) for _ in range(2)]
    packed = pack([np.r_[prompt, rng.integers(0, 3, rng.integers(1, 300))] for prompt in prompts for _ in range(3)])
    padded = packed.padded(size := layers.padded_length(len(packed.ids), 2048))
    ours, dense = block_mask(padded.ends, CPU), dense_mask(padded.ends, CPU)
    theirs = create_block_mask(lambda b, h, i, j: dense[i, j], None, None, size, size, "cpu")
    for ours_part, their_part in zip(ours.as_tuple()[2:10], theirs.as_tuple()[2:10], strict=True):
        torch.testing.assert_close(ours_part, their_part)
    query, key, value = (torch.randn(1, heads, size, 16) for heads in (4, 2, 2))
    with warnings.catch_warnings(action="ignore"):  # That it is not compiled.
        flexed = flex_attention(query, key, value, block_mask=ours, scale=0.25, enable_gqa=True)
    real = (x[:, :, : len(packed.ids)] for x in (query, key, value))
    assert_close(flexed[:, :, : len(packed.ids)], TreeAttention(packed, CPU)(0, *real, 0.25))


@pytest.mark.parametrize("compiled", [False, True])
def test_nothing_in_a_gradient_waits_for_the_device(family, gradients, compiled):
    gradients.limits, gradients.audio = Limits(70, 0), StepAudio(gradients.network)
    gradients.layers.compiled = layers._masked_layer if compiled else None
    with count_syncs() as syncs:
        gradients(random_examples(family, 3), Objective(18, stale=True, kl_weight=0.1))
        block_mask(np.full(256, 256), CPU)
    assert syncs == []


def test_prepared_clips_are_encoded_in_one_pass_and_not_again(family, gradients):
    examples, passes = random_examples(family, 4), []
    gradients.network.audio_encoder.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    gradients.audio, gradients.limits = StepAudio(gradients.network), Limits(1)
    gradients.audio.prepare([example.prompt.clip for example in examples] * 2)
    gradients(examples, Objective(24))
    assert passes == [4]


def test_qwen_omni_passes_the_check_too(tmp_path):
    family = open_model(write_qwen25_omni(tmp_path))
    network = family.load(CPU, torch.float32)
    lora = Lora(network, LoraSettings())
    lora.load(perturbed(lora.export()))
    gradients, examples = Gradients(network, lora, family.sizes, Limits(1024)), random_examples(family, 4)
    examples.append(replace(examples[0], prompt=family.prompt("?", Clip("", 99_999, silent=True))))
    assert gradients.accelerate(examples, backend="aot_eager") == []
    assert_plain(gradients, examples, Objective(30))


def fail_to_compile(graph, inputs):
    raise OSError("there is no compiler")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("mask", "The compiled layer gave a gradient that differs"),
        ("compiler", "The compiled layer failed .*there is no compiler"),
        ("audio", "Encoding clips together gave a gradient that differs"),
    ],
)
def test_a_planted_fault_is_caught_and_the_gradient_stays_right(family, gradients, monkeypatch, fault, said):
    network, encode = gradients.network, gradients.network.encode_batch
    if fault == "mask":  # Completions would see each other.
        monkeypatch.setattr(layers, "dense_mask", lambda ends, device: dense_mask(ends * 0 + len(ends), device))
    if fault == "audio":
        network.encode_batch = lambda clips: [rows * (len(clips) == 1) for rows in encode(clips)]
    gradients.limits = Limits(1024)
    (problem,) = gradients.accelerate(
        random_examples(family, 2), backend=fail_to_compile if fault == "compiler" else "eager"
    )
    assert re.match(said, problem)
    assert (gradients.audio is None, gradients.layers.compiled is None) == (fault == "audio", fault != "audio")
    assert_plain(gradients, random_examples(family, 3, seed=1), Objective(18))
