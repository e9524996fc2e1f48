"""The vLLM engine, with LoRA hot-swap. It never sleeps, since deep sleep drops the base weights."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from actors.compute import Plan
from actors.placement import gpu_memory
from actors.vllm_options import vllm_options
from earwitness.data.prefetch import prefetch
from earwitness.errors import UserError, require
from earwitness.failures import EngineFault, one_line
from earwitness.models.engine import AdapterVersion, Completion, Engine, NextToken, Sampling
from earwitness.models.family import Family
from earwitness.models.memory import Workload
from earwitness.models.prompt import Prompt

# Otherwise the engine's core is a process of its own, which outlives a killed actor and keeps the GPU.
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")

try:
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.sampling_params import RequestOutputKind
except ModuleNotFoundError as error:
    raise UserError(
        f"The engines cannot import vLLM ({error}). Install it with `uv sync --extra vllm`, "
        "or set --compute.engine transformers."
    ) from error

WAVE = 32
"""Prompts that join the running batch between two of the engine's steps."""


class VllmEngine(Engine):
    def __init__(self, family: Family, plan: Plan, workload: Workload) -> None:
        self.family = family
        options = vllm_options(family, plan, workload)
        if plan.device == "cuda":
            options["gpu_memory_utilization"] = plan.memory.vllm_bytes / gpu_memory()
        folder = family.model.source.folder(weights=True)
        try:
            self.llm = LLM(model=str(folder), **options)
        except Exception as error:  # Compilers, drivers and kernels each have errors of their own.
            raise EngineFault(f"vLLM failed to start ({one_line(error)}).") from error
        self._requests = itertools.count()
        self._adapters = tempfile.TemporaryDirectory(prefix="earwitness-adapters-")
        self._numbers = itertools.count(1)
        self._request: Any = None

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None = None
    ) -> list[list[Completion]]:
        copies = sampling.completions if sampling.temperature == 0 else 1  # vLLM refuses n > 1 when greedy.
        parameters = [
            SamplingParams(
                n=sampling.completions // copies,
                max_tokens=sampling.max_tokens,
                temperature=sampling.temperature,
                top_k=sampling.top_k,
                top_p=sampling.top_p,
                seed=prompt.seed,
                stop_token_ids=list(self.family.stop_ids),
                logprobs=0,
                detokenize=False,
            )
            for prompt in prompts
        ]
        return [[_completion(output) for output in group] * copies for group in self._run(prompts, parameters, version)]

    def score(
        self, prompts: Sequence[Prompt], tokens: Sequence[int], version: AdapterVersion | None = None
    ) -> list[NextToken]:
        parameters = [
            SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=list(tokens), detokenize=False)
            for _ in prompts
        ]
        return [
            NextToken(np.array([output.logprobs[0][token].logprob for token in tokens]), output.token_ids[0])
            for (output,) in self._run(prompts, parameters, version)
        ]

    def _run(
        self, prompts: Sequence[Prompt], parameters: Sequence[Any], version: AdapterVersion | None
    ) -> list[list[Any]]:
        """Threads read the clips, and one more makes their features, while this one drives the device."""
        engine, lora, results = self.llm.llm_engine, self._lora(version), dict[str, Any]()
        names = [str(next(self._requests)) for _ in prompts]
        read = prefetch(lambda p: self.family.vllm_request(p, [clip.load() for clip in p.clips]), prompts, 2 * WAVE)
        rendered = prefetch(self.llm.renderer.render_cmpl, ([request] for request in read), 2 * WAVE, threads=1)
        try:
            for count, (name, (request,), own) in enumerate(zip(names, rendered, parameters, strict=True), 1):
                own.output_kind = RequestOutputKind.FINAL_ONLY
                engine.add_request(name, request, own, lora_request=lora)
                if count % WAVE == 0:
                    results |= {result.request_id: result for result in engine.step()}
            while engine.has_unfinished_requests():
                results |= {result.request_id: result for result in engine.step()}
        except BaseException:
            engine.abort_request(names)
            raise
        for prompt, result in zip(prompts, map(results.__getitem__, names), strict=True):
            require(
                tuple(result.prompt_token_ids) == prompt.ids,
                f"vLLM made {len(result.prompt_token_ids)} prompt tokens of {prompt.clip.path}, which differ from "
                f"the learner's {len(prompt.ids)}. Use the tested vLLM, or set --compute.engine transformers.",
            )
        return [results[name].outputs for name in names]

    def _lora(self, version: AdapterVersion | None) -> Any:
        """vLLM's caches are keyed by an adapter's name and path, so each version gets new ones."""
        if version is None:
            return None
        if self._request and self._request.lora_name != version.name:
            self.llm.llm_engine.remove_lora(self._request.lora_int_id)
            shutil.rmtree(self._request.lora_path)
            self._request = None
        if not self._request:
            number = next(self._numbers)
            folder = os.path.join(self._adapters.name, str(number))
            version.fetch().save(folder, self.family.vllm_decoder_path)
            self._request = LoRARequest(version.name, number, folder)
        return self._request


def _completion(output: Any) -> Completion:
    logprobs = (step[token].logprob for token, step in zip(output.token_ids, output.logprobs, strict=True))
    return Completion(tuple(output.token_ids), tuple(logprobs))
