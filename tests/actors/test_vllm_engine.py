"""Real vLLM, in an environment of its own, driven through our engine actor."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from actors.compute import Compute
from actors.engines import publish
from actors.sampler import RaySampler
from actors.workers import place, start_engines
from earwitness.errors import UserError
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion, Sampling
from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.models.lora import Lora
from earwitness.models.memory import Workload
from earwitness.qa.answering import Answering, answer
from earwitness.qa.prompts import PromptSettings
from earwitness.qa.questions import Question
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
    workload = Workload(prompt_tokens=1000, completion_tokens=24, lora_rank=16, versions=2)
    with place(family, compute, workload, 1) as placement, start_engines(family, placement, workload) as engines:
        yield engines


@pytest.fixture(scope="module")
def engines(cluster, family):
    with start_vllm(family) as engines:
        yield engines


@pytest.fixture
def vllm(engines):
    return lambda *args, function=call: engines.ask(0, function, *args)


def gap(network, prompt, groups):
    targets = tuple(Target(c.ids, 1, c.logprobs) for group in groups for c in group)
    _, sums = policy_loss(network, [Example(prompt, targets)], Objective(1))
    return sums["gap"] / sums["tokens"]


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
        assert gap(network, prompts[1], groups) < 1e-4
        assert (len({c.ids for group in groups for c in group}) > 12) == (temperature > 0)


LONG = Sampling(4, 300, top_k=0, top_p=1)


def start_long_call(engines, prompt, version):
    """It is decoding when this returns."""
    pending = RaySampler(engines).submit([prompt], LONG, version)
    while not (engines.ask(0, has_requests) or pending.futures[0].done()):
        time.sleep(0.01)
    return pending


def test_a_short_call_under_a_new_version_overtakes_a_long_one(engines, prompts, network, adapter):
    sampler, lora, newer = RaySampler(engines), Lora(network, adapter), scaled(adapter, -2)
    lost = replace(prompts[0], clips=(replace(CLIPS[0], path="/nowhere/lost.wav"),))
    long = start_long_call(engines, prompts[1], publish(adapter))
    sampler.metrics()
    short = sampler.submit([prompts[1]], Sampling(4, 4), publish(newer)).result()
    with pytest.raises(UserError, match=r"lost\.wav"):  # It fails once some of its requests are running.
        sampler.submit([prompts[0]] * 100 + [lost], Sampling(1, 300), None).result()
    during = sampler.metrics()
    assert not long.futures[0].done()
    assert during["time/engines_busy"] == pytest.approx(during["time/engines_watched"])

    assert gap(network, prompts[1], long.result()) < 1e-4 < 0.01 < gap(network, prompts[1], short)
    lora.load(newer)
    assert gap(network, prompts[1], short) < 1e-4
    assert not engines.ask(0, has_requests)
    sampler.metrics()
    assert sampler.metrics()["time/engines_busy"] == 0


def test_more_versions_than_slots_take_turns(engines, prompts, network, adapter):
    lora, adapters = Lora(network, adapter), [scaled(adapter, factor) for factor in (1, -1, 2, -2)]
    calls = [RaySampler(engines).submit([prompts[1]], Sampling(2, 8), publish(weights)) for weights in adapters]
    for weights, pending in zip(adapters, calls, strict=True):
        lora.load(weights)
        assert gap(network, prompts[1], pending.result()) < 1e-4


def test_prompts_that_join_a_running_batch_come_back_in_order(vllm, family):
    prompts = [family.prompt(f"Is it {n}?", CLIPS[1].cropped(4.1 + n % 3)) for n in range(70)]
    for scored, wanted in zip(
        vllm("score", prompts, TOKENS, None), TransformersEngine(family).score(prompts, TOKENS), strict=True
    ):
        np.testing.assert_allclose(scored.logprobs, wanted.logprobs, rtol=0, atol=1e-3)


def test_batches_of_questions_that_run_at_once_get_their_own_answers(engines, family):
    choices, settings = ("rain", "a dog", "speech"), Answering(PromptSettings(), "generation", 3, views=2)
    questions = [Question(str(n), CLIPS[1].cropped(4.1 + n / 10), f"Is it {n}?", choices) for n in range(8)]
    together = engines.map(answer, [questions[start : start + 2] for start in range(0, 8, 2)], settings)
    np.testing.assert_allclose(
        [view.logprobs for batch in together for answered in batch for view in answered.views],
        [
            view.logprobs
            for answered in answer(TransformersEngine(family), questions, settings)
            for view in answered.views
        ],
        rtol=0,
        atol=1e-3,
    )


def has_requests(engine):
    return engine.batch.between_steps(engine.llm.llm_engine.has_unfinished_requests)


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
    """Any second read of an adapter would fail."""
    from pathlib import Path

    older, newer = (AdapterVersion(name, [adapter].pop) for name in ("older", "newer"))
    sampled = []
    for version in (older, newer, older, newer):
        sampled += engine.sample([prompt], Sampling(2, 4), version)
        for file in Path(engine.versions.loaded[version.name].lora_path).iterdir():
            file.unlink()
    folders = Path(engine.versions.loaded["newer"].lora_path).parent.iterdir()
    return sampled, len(engine.llm.llm_engine.list_loras()), len(list(folders))


def test_a_version_is_loaded_once_and_older_ones_are_gone(vllm, prompts, adapter):
    vllm("score", prompts[:1], TOKENS, publish(adapter))
    sampled, loaded, folders = vllm(prompts[0], adapter, function=sample_without_the_files)
    assert len({tuple(c.ids for c in group) for group in sampled}) == 1
    assert loaded == folders == 2


def waveforms_for(_, prompts):
    from actors.vllm_engine import _with_waveforms

    return [waveform for _, waveforms in _with_waveforms(prompts) for waveform in waveforms]


def test_the_views_of_a_clip_share_one_reading(vllm, prompts):
    a, b = CLIPS[:2]
    lists = [(a,), (), (b, a, b), (a,), (b,)]
    waveforms = vllm([replace(prompts[0], clips=clips) for clips in lists], function=waveforms_for)
    np.testing.assert_equal(waveforms, [clip.load() for clips in lists for clip in clips])
    assert len(set(map(id, waveforms))) == 2


def risky_settings(engine):
    config = engine.llm.llm_engine.vllm_config.model_config
    return config.enable_sleep_mode, config.multimodal_config.mm_processor_cache_gb


def test_the_engine_cannot_sleep_and_keeps_no_second_audio_cache(vllm):
    assert vllm(function=risky_settings) == (False, 0)


def test_the_published_tokenizer_with_time_markers_off_and_then_a_failed_step(cluster, tmp_path, adapter):
    family = open_model(published_like(tmp_path), time_markers=False)
    prompt = family.prompt("Is <|AUDIO|> or <|audio_bos|><|AUDIO|><|audio_eos|> here?", CLIPS[1])
    (wanted,) = TransformersEngine(family).score([prompt], TOKENS, local_version("a", adapter))
    with start_vllm(family) as engines:
        (scored,) = engines.ask(0, "score", [prompt], TOKENS, publish(adapter))
        errors = engines.ask(0, calls_after_a_failed_step, prompt)  # It ends the engine, so it cannot share a start.
    np.testing.assert_allclose(scored.logprobs, wanted.logprobs, rtol=0, atol=1e-4)
    assert errors == ["vLLM has stopped (ZeroDivisionError: division by zero)."] * 4


def calls_after_a_failed_step(engine, prompt):
    engine.llm.apply_model(lambda network: setattr(network, "compute_logits", lambda *_: 1 / 0))
    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(engine.sample, [prompt], Sampling(2, 4)) for _ in range(4)]
    return [str(call.exception()) for call in calls]
