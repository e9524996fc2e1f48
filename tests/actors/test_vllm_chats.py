"""Real vLLM on prompts with a system turn, several turns, and no, one or several clips."""

import numpy as np

from actors.compute import Compute
from actors.engines import publish
from actors.workers import place, start_engines
from earwitness.models.engine import Sampling
from earwitness.models.lora import Lora
from earwitness.models.memory import Workload
from tests.helpers import VLLM_PYTHON, chats, needs_vllm, plain_logprobs


@needs_vllm
def test_vllm_agrees_with_the_learner(cluster, family, network, adapter):
    """The engine itself compares vLLM's prompt ids with ours."""
    prompts = list(map(family.chat, chats()))
    prompts += [prompt.followed_by([family.audio_id, 9]) for prompt in prompts]
    compute = Compute(device="cpu", engine="vllm", engine_python=VLLM_PYTHON, compile=False, wait_seconds=30)
    workload = Workload(prompt_tokens=1000, completion_tokens=24, lora_rank=16, clips=3)
    with place(family, compute, workload, 1) as placement, start_engines(family, placement, workload) as engines:
        groups = engines.ask(0, "sample", prompts, Sampling(completions=3, max_tokens=5), publish(adapter))
    Lora(network, adapter)
    for prompt, group in zip(prompts, groups, strict=True):
        for completion in group:
            wanted = plain_logprobs(network, prompt, completion.ids)[range(len(completion.ids)), completion.ids]
            np.testing.assert_allclose(completion.logprobs, wanted.detach(), rtol=0, atol=1e-3)
