"""`pytest -m gpu`: the learner, NCCL and vLLM on CUDA. With EARWITNESS_TEST_REHEARSE_GPU=1 they run on a CPU."""

import importlib.util
import json
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from actors.cluster import connect
from actors.compute import Compute
from actors.engines import publish
from actors.learners import RayLearner
from actors.workers import place, start_engines
from earwitness.models.engine import Sampling
from earwitness.models.lora import Lora
from earwitness.models.memory import Limits, Workload
from earwitness.optimizer import Optimizer
from earwitness.rl.examples import Objective
from earwitness.rl.gradient import MAX_DIFFERENCE, Gradients
from jobs import adqa_gdpo
from tests.helpers import (
    CLIPS,
    EXPECTED,
    MODEL,
    VLLM_PYTHON,
    gradient,
    plain_logprobs,
    plain_loss,
    random_examples,
    read_jsonl,
    scaled,
)

pytestmark = pytest.mark.gpu
OBJECTIVE, WORKLOAD, TOKENS = Objective(24), Workload(1000, 24, 4, 4, lora_rank=16), list(range(0, 512, 4))
two_cards = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.fixture(scope="module")
def real_cluster():
    with connect():
        yield


@pytest.fixture(scope="module")
def vllm_flags(device):
    if device == "cpu" and VLLM_PYTHON:
        return {"engine": "vllm", "engine_python": VLLM_PYTHON}
    if device == "cpu" or not importlib.util.find_spec("vllm"):
        pytest.skip("needs `uv sync --extra vllm`")
    return {"engine": "vllm"}


@pytest.fixture
def wanted(family, network, adapter):
    """The plain gradient, in float32 on the CPU."""
    lora = Lora(network, adapter)
    return gradient(plain_loss(network, random_examples(family, 4), OBJECTIVE), lora)


def distance(found, wanted):
    return (torch.as_tensor(found).cpu() - wanted).norm().item() / wanted.norm().item()


@contextmanager
def no_waiting(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_eager_and_the_compiled_learner_give_the_plain_gradient(device, family, adapter, wanted, dtype):
    network, examples = family.load(torch.device(device), dtype), random_examples(family, 4)
    gradients = Gradients(network, Lora(network, adapter), family.sizes, Limits(1024))
    limit = max(0.01, MAX_DIFFERENCE[dtype])  # cuDNN convolves in TF32.
    assert distance(gradients(examples, OBJECTIVE)[0], wanted) < limit
    assert gradients.accelerate(examples) == []
    for limits in (Limits(1024), Limits(70, activation_bytes=0)):
        gradients.limits = limits
        gradients(examples, OBJECTIVE)  # Compiling a new length may wait.
        with no_waiting(device):
            found, _ = gradients(examples, OBJECTIVE)
        assert distance(found, wanted) < limit


def backend(_):
    return torch.distributed.get_backend()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=two_cards)])
def test_learners_reduce_over_nccl_in_bfloat16(real_cluster, device, family, adapter, wanted, ranks):
    examples, compute = random_examples(family, 4), Compute(device=device, dtype="bfloat16", wait_seconds=60)
    with place(family, compute, WORKLOAD, 0, ranks) as placement:
        learners = RayLearner(family.model, adapter, Optimizer(clip_norm=0), 0, placement)
        assert learners.pool.gather(backend) == ["nccl" if device == "cuda" else "gloo"] * ranks
        learners.update([examples[rank::ranks] for rank in range(ranks)], OBJECTIVE, 1e-3)
        moment = np.concatenate([part.ravel() for part in learners.checkpoint(1).part("exp_avg").values()])
    assert distance(moment / 0.1, wanted) < MAX_DIFFERENCE[torch.bfloat16]


def graph_mode(engine):
    return engine.llm.llm_engine.vllm_config.compilation_config.cudagraph_mode.name


@pytest.mark.parametrize("width", [1, pytest.param(2, marks=two_cards)])
def test_vllm_gives_the_known_answers_with_deepstack_across_adapter_swaps(
    real_cluster, device, vllm_flags, family, network, adapter, width
):
    """Losing DeepStack or the adapter moves these log-probs by many times the limit."""
    compute = Compute(
        device=device, dtype="bfloat16", tensor_parallel=width, compile=True, wait_seconds=60, **vllm_flags
    )
    prompts, lora = (
        [family.prompt(row["text"], clip) for row, clip in zip(EXPECTED, CLIPS, strict=True)],
        Lora(network, adapter),
    )
    with place(family, compute, WORKLOAD, 1) as placement, start_engines(family, placement, WORKLOAD) as engines:
        assert device == "cpu" or engines.ask(0, graph_mode) == "FULL_DECODE_ONLY"
        for version, key in [(None, "logprobs"), (publish(adapter), "logprobs_with_adapter"), (None, "logprobs")]:
            for prompt, row in zip(prompts, EXPECTED, strict=True):
                (scored,) = engines.ask(0, "score", [prompt], TOKENS, version)
                assert np.abs(scored.logprobs - np.array(row[key])[TOKENS]).mean() < 0.1
        for weights in (adapter, scaled(adapter, -2)):
            lora.load(weights)
            (group,) = engines.ask(0, "sample", prompts[1:2], Sampling(4, 12), publish(weights))
            for ids, logprobs in ((completion.ids, completion.logprobs) for completion in group):
                plain = plain_logprobs(network, prompts[1], ids)[range(len(ids)), ids].detach().numpy()
                assert np.abs(plain - logprobs).mean() < 0.1


@pytest.mark.parametrize("shared", [False, True])
def test_the_whole_job_needs_no_fallback(real_cluster, device, vllm_flags, questions_file, tmp_path, caplog, shared):
    compute = {"device": device, "dtype": "bfloat16", "compile": True, "wait_seconds": 60}
    settings = {"model": MODEL, "train": questions_file, "dev": questions_file, "out": str(tmp_path), "steps": 3}
    settings |= {"sampling": {"max_tokens": 8}, "rewards": {"tests.helpers:noise": 1}, "questions_per_step": 4}
    settings["compute"] = compute | ({"share_weights": True} if shared else vllm_flags)
    adqa_gdpo.main(["--config", json.dumps(settings)])
    assert "Going on" not in caplog.text
    assert json.loads((tmp_path / "summary.json").read_text())["compiled"]
    for row in read_jsonl(tmp_path / "metrics.jsonl")[1:]:
        assert row["train/gap"] < 0.1 < row["train/grad_norm"]
