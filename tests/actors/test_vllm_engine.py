"""Real vLLM, in an environment of its own, driven through our engine actor."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from actors.compute import Compute
from actors.engines import publish
from actors.workers import place, start_engines
from earwitness.errors import UserError
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion, Sampling
from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.models.lora import Lora
from earwitness.models.memory import Workload
from earwitness.rl.examples import Example, Objective, Target
from earwitness.rl.loss import policy_loss
from tests.helpers import CLIPS, EXPECTED, VLLM_PYTHON, local_version, needs_vllm, published_like, scaled
from trainers.agreement import compare_with_prefill

pytestmark = needs_vllm
TOKENS = list(range(0, 512, 4))


def call(engine, method, *args):
    return getattr(engine, method)(*args)


@contextmanager
def start_vllm(family):
    compute = Compute(device="cpu", engine="vllm", engine_python=VLLM_PYTHON, compile=False, wait_seconds=30)
    workload = Workload(prompt_tokens=1000, completion_tokens=24, lora_rank=16)
    with place(family, compute, workload, 1) as placement, start_engines(family, placement, workload) as engines:
        yield lambda *args, function=call: engines.ask(0, function, *args)


@pytest.fixture(scope="module")
def vllm(cluster, family):
    with start_vllm(family) as run:
        yield run


@pytest.fixture
def prompts(family):
    return [family.prompt(row["text"], clip, seed=7) for row, clip in zip(EXPECTED, CLIPS, strict=True)]


def test_known_logprobs_before_during_and_after_an_adapter(vllm, prompts, adapter):
    """The engine itself compares vLLM's prompt ids with ours, id for id, on every call."""
    for version, key in [(None, "logprobs"), (publish(adapter), "logprobs_with_adapter"), (None, "logprobs")]:
        for prompt, row in zip(prompts, EXPECTED, strict=True):
            (scored,) = vllm("score", [prompt], TOKENS, version)
            np.testing.assert_allclose(scored.logprobs, np.array(row[key])[TOKENS], rtol=0, atol=1e-4)
            assert scored.likeliest == np.argmax(row[key])


@pytest.mark.parametrize("temperature", [1.0, 0.6, 0])
def test_samples_agree_with_the_learner_across_swaps_on_warm_caches(vllm, prompts, network, adapter, temperature):
    lora, repeated = Lora(network, adapter), [replace(prompts[1], seed=seed) for seed in range(0, 600, 100)]
    for weights in (adapter, scaled(adapter, -2), adapter):
        groups = vllm("sample", repeated, Sampling(4, 5, temperature), publish(weights))
        assert [len(group) for group in groups] == [4] * 6
        lora.load(weights)
        targets = tuple(Target(c.ids, 1, c.logprobs) for group in groups for c in group)
        _, sums = policy_loss(network, [Example(prompts[1], targets)], Objective(1))
        assert sums["gap"] / sums["tokens"] < 1e-4
        assert (len({target.ids for target in targets}) > 12) == (temperature > 0)


def test_prompts_that_join_a_running_batch_come_back_in_order(vllm, family):
    prompts = [family.prompt(f"Is it {n}?", CLIPS[1].cropped(4.1 + n % 3)) for n in range(70)]
    for scored, wanted in zip(
        vllm("score", prompts, TOKENS, None), TransformersEngine(family).score(prompts, TOKENS), strict=True
    ):
        np.testing.assert_allclose(scored.logprobs, wanted.logprobs, rtol=0, atol=1e-3)


def test_a_clip_that_cannot_be_read_leaves_no_request_behind(vllm, prompts):
    lost = replace(prompts[0], clips=(replace(prompts[0].clip, path="/nowhere/lost.wav"),))
    with pytest.raises(UserError, match=r"lost\.wav"):
        vllm("sample", [*prompts, lost], Sampling(2, 4), None)
    assert not vllm(function=has_requests)


def has_requests(engine):
    return engine.llm.llm_engine.has_unfinished_requests()


def test_an_adapter_in_bfloat16_is_the_rounded_one_and_decoding_equals_prefill(vllm, prompts, network, adapter):
    halved = Lora(network, adapter).export(torch.bfloat16)
    rounded = Adapter(adapter.alpha, {name: tensor.float().numpy() for name, tensor in halved.tensors().items()})
    (letters, gap), (wanted, _) = (
        vllm(prompts[1], publish(weights), function=compare_with_prefill) for weights in (halved, rounded)
    )
    np.testing.assert_allclose(letters, wanted, rtol=0, atol=1e-5)
    assert gap < 1e-4


def test_silence_reaches_the_model(vllm, prompts):
    heard, deaf = vllm("score", [prompts[1], replace(prompts[1], clips=(CLIPS[1].silenced(),))], TOKENS, None)
    assert np.abs(heard.logprobs - deaf.logprobs).mean() > 0.05


def sample_without_the_files(engine, prompt, adapter):
    """Any second read of the adapter would fail."""
    from pathlib import Path

    version = AdapterVersion("once", [adapter].pop)
    first = engine.sample([prompt], Sampling(2, 4), version)
    for file in Path(engine._request.lora_path).iterdir():
        file.unlink()
    return first, engine.sample([prompt], Sampling(2, 4), version), engine.llm.llm_engine.list_loras()


def test_a_version_is_loaded_once_and_older_ones_are_gone(vllm, prompts, adapter):
    (first,), (second,), loaded = vllm(prompts[0], adapter, function=sample_without_the_files)
    assert [c.ids for c in first] == [c.ids for c in second]
    assert len(loaded) == 1


def risky_settings(engine):
    config = engine.llm.llm_engine.vllm_config.model_config
    return config.enable_sleep_mode, config.multimodal_config.mm_processor_cache_gb


def test_the_engine_cannot_sleep_and_keeps_no_second_audio_cache(vllm):
    assert vllm(function=risky_settings) == (False, 0)


def test_the_published_tokenizer_with_time_markers_off(cluster, tmp_path, adapter):
    family = open_model(published_like(tmp_path), time_markers=False)
    prompt = family.prompt("Is <|AUDIO|> or <|audio_bos|><|AUDIO|><|audio_eos|> here?", CLIPS[1])
    (wanted,) = TransformersEngine(family).score([prompt], TOKENS, local_version("a", adapter))
    with start_vllm(family) as run:
        (scored,) = run("score", [prompt], TOKENS, publish(adapter))
    np.testing.assert_allclose(scored.logprobs, wanted.logprobs, rtol=0, atol=1e-4)
