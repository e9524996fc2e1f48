import copy
import os
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from earwitness.data.audio import Clip
from earwitness.models import decoding
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion, Engine, Sampling
from earwitness.models.family import open_model
from earwitness.models.local_engine import SharedEngine, TransformersEngine
from earwitness.models.lora import FusedLinear, Lora
from earwitness.rl.examples import Example, Objective, Target
from earwitness.rl.loss import policy_loss
from tests.helpers import CLIPS, local_version, plain_logprobs, scaled, write_noise
from tests.omni import write_qwen25_omni


@pytest.fixture
def engine(family):
    return TransformersEngine(family)


@pytest.fixture
def prompts(family):
    return [family.prompt("What is it?" * (n + 1), CLIPS[n % 2].cropped(1 + n), seed=n) for n in range(3)]


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_sampler_logprobs_are_raw_so_an_unchanged_policy_has_a_ratio_of_one(engine, prompts, adapter, temperature):
    sampling = Sampling(completions=4, max_tokens=8, temperature=temperature, top_k=50, top_p=0.9)
    for prompt, group in zip(prompts, engine.sample(prompts, sampling, local_version("a", adapter)), strict=True):
        example = Example(prompt, tuple(Target(c.ids, 1, c.logprobs) for c in group))
        _, sums = policy_loss(engine.network, [example], Objective(4))
        assert sums["gap"] / sums["tokens"] < 1e-4


def test_shared_cache_decoding_equals_recomputing_while_completions_end(engine, prompts, monkeypatch):
    monkeypatch.setattr(decoding, "PREFILL_TOKENS", 100)
    stops, sampling = range(0, 512, 5), Sampling(completions=4, max_tokens=10, top_k=0, top_p=1)
    monkeypatch.setattr(engine.family, "stop_ids", stops)
    groups = engine.sample(prompts, sampling)
    assert len({len(completion.ids) for group in groups for completion in group}) > 3
    for prompt, group in zip(prompts, groups, strict=True):
        for completion in group:
            ids = completion.ids
            assert not set(ids[:-1]) & set(stops)
            assert ids[-1] in stops or len(ids) == 10
            wanted = plain_logprobs(engine.network, prompt, ids)[range(len(ids)), ids]
            np.testing.assert_allclose(completion.logprobs, wanted, rtol=0, atol=1e-4)


def test_completions_follow_the_seed_and_not_the_batch(engine, prompts):
    def ids(some):
        return [[c.ids for c in group] for group in engine.sample(some, Sampling(completions=3, max_tokens=5))]

    assert ids(prompts)[1] == ids(prompts[1:2])[0] != ids([replace(prompts[1], seed=99)])[0]


def test_a_group_is_encoded_and_prefilled_once(engine, prompts):
    chunks, tokens = [], []
    engine.network.audio_encoder.conv1.register_forward_pre_hook(lambda _, x: chunks.append(len(x[0])))
    engine.network.decoder.norm.register_forward_pre_hook(lambda _, x: tokens.append(x[0].shape[1]))
    engine.sample(prompts[:1], Sampling(completions=8, max_tokens=2))
    assert chunks == [1]
    assert tokens == [len(prompts[0].ids), 8]


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(1, 0, 1), (0.6, 5, 1), (1.3, 8, 0.7), (1, 99, 0.1)])
def test_draws_have_the_distribution_of_transformers_own_filters(temperature, top_k, top_p):
    logprobs = torch.randn(1, 20, generator=torch.Generator().manual_seed(0)).log_softmax(dim=-1)
    wanted = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 20)(None, logprobs / temperature)).softmax(-1)
    sampling = Sampling(temperature=temperature, top_k=top_k, top_p=top_p)
    drawn = decoding.draw(logprobs.expand(5000, -1), torch.linspace(0, 0.9999999, 5000), sampling)
    np.testing.assert_allclose(drawn.bincount(minlength=20) / 5000, wanted[0], atol=1e-3)


def test_silence_changes_the_logprobs_of_sampler_and_learner(engine, prompts):
    pair = [prompts[0], replace(prompts[0], clips=(prompts[0].clip.silenced(),))]
    heard, deaf = (token.logprobs[0] for token in engine.score(pair, [32]))
    losses = [policy_loss(engine.network, [Example(p, (Target((32,)),))], Objective(1))[0].item() for p in pair]
    assert abs(heard - deaf) > 0.05
    np.testing.assert_allclose(losses, [-heard, -deaf], atol=1e-4)


def test_each_version_is_fetched_once_and_a_warm_engine_equals_a_cold_one(family, engine, prompts, adapter):
    narrow = Adapter(8, {name: weight for name, weight in adapter.weights.items() if "q_proj" in name})
    fetched = []
    for name, weights in [("first", adapter), ("other", scaled(adapter, -2)), ("narrow", narrow)]:
        version = AdapterVersion(name, lambda name=name, weights=weights: fetched.append(name) or weights)
        engine.sample(prompts, Sampling(max_tokens=3), version)
        (warm,) = engine.score(prompts[:1], range(512), version)
        (cold,) = TransformersEngine(family).score(prompts[:1], range(512), local_version(name, weights))
        np.testing.assert_array_equal(warm.logprobs, cold.logprobs)
    assert fetched == ["first", "other", "narrow"]


def test_an_engine_on_a_learners_weights_serves_any_version(family, network, engine, prompts, adapter):
    lora = Lora(network, scaled(adapter, 3))
    shared, sampling = SharedEngine(family, network, lora), Sampling(completions=3, max_tokens=4)
    for version in (local_version("a", adapter), None, local_version("b", scaled(adapter, -1))):
        assert shared.sample(prompts, sampling, version) == engine.sample(prompts, sampling, version)
    np.testing.assert_equal(lora.export().weights, scaled(adapter, 3).weights)


def test_a_rewritten_file_is_heard_anew(family, engine, tmp_path):
    heard = []
    for seed in (1, 2, 1):
        path = write_noise(tmp_path / "take.wav", seed=seed)
        os.utime(path, (len(heard), len(heard)))
        heard.append(engine.score([family.prompt("?", Clip.probe(path))], [32])[0].logprobs[0])
    assert heard[0] == heard[2] != heard[1]


def test_one_prefill_for_both_equals_scoring_and_then_writing(engine, prompts):
    prompts, tokens = [*prompts, *(prompt.followed_by([7]) for prompt in prompts)], [32, 33]
    engine.cached_tokens = 3 * max(len(prompt.ids) + 5 for prompt in prompts)
    enough = [range(512 * (index % 3 == 0)) for index in range(len(prompts))]
    plain = Engine.reply(engine, prompts, tokens, enough, 5, None)
    for (scored, written), (wanted, text) in zip(engine.reply(prompts, tokens, enough, 5), plain, strict=True):
        np.testing.assert_allclose(scored.logprobs, wanted.logprobs, atol=1e-4)
        assert (written and written.ids) == (text and text.ids)
    assert {text is None for _, text in plain} == {True, False}


@pytest.mark.parametrize("kind", ["moss", "omni"])
def test_silences_share_their_whole_windows_and_score_as_they_do_alone(family, kind, tmp_path):
    engine = TransformersEngine(family if kind == "moss" else open_model(write_qwen25_omni(tmp_path)))
    window, rng = engine.network.window_samples, np.random.default_rng(0)
    lengths = [1600, window, window + 1, window + 161, 2 * window, 3 * window - 1, *rng.integers(window, 4 * window, 8)]
    prompts = [engine.family.prompt("What?", Clip("", int(samples), silent=True)) for samples in lengths]
    shared, tokens = engine.score(prompts, range(9)), len(engine.network.batch(prompts).packed.ids)
    engine.network.window_samples = None
    for ours, alone in zip(shared, engine.score(prompts, range(9)), strict=True):
        np.testing.assert_allclose(ours.logprobs, alone.logprobs, atol=1e-4)
    assert tokens < 0.7 * len(engine.network.batch(prompts).packed.ids)


def test_our_lora_layer_equals_pefts():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(6, 5), torch.randn(1, 8, 6, requires_grad=True)
    config = peft.LoraConfig(r=2, lora_alpha=3, init_lora_weights=False)
    plain = peft.tuners.lora.Linear(layer, "default", config=config, r=2, lora_alpha=3)
    fast = copy.deepcopy(plain)
    fast.__class__ = FusedLinear
    results = [
        (y := each(x), *torch.autograd.grad(y.square().sum(), [x, *each.parameters()])) for each in (fast, plain)
    ]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
