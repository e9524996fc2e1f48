"""The vLLM engine, with LoRA hot-swap. It never sleeps, since deep sleep drops the base weights."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from actors.compute import Plan
from earwitness.engine import AdapterVersion, Completion, Engine, NextToken, Prompt, Sampling
from earwitness.errors import UserError, require
from earwitness.models.family import Family

# Otherwise the engine's core is a process of its own, which outlives a killed actor and keeps the GPU.
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")

try:
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest
except ModuleNotFoundError as error:
    raise UserError(
        f"The engines cannot import vLLM ({error}). Install it with `uv sync --extra vllm`, "
        "or set --compute.engine transformers."
    ) from error

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The sizes that vLLM accepts for its LoRA buffers."""


class VllmEngine(Engine):
    def __init__(self, family: Family, plan: Plan, max_tokens: int, lora_rank: int | None) -> None:
        self.family, compute = family, plan.compute
        length = min(max_tokens, family.context_tokens)
        options = family.vllm_options()
        if lora_rank:
            require(lora_rank <= LORA_RANKS[-1], f"vLLM takes LoRA ranks up to {LORA_RANKS[-1]}. Lower it.")
            options |= {"enable_lora": True, "max_lora_rank": next(r for r in LORA_RANKS if r >= lora_rank)}
        if plan.device == "cuda":
            options["gpu_memory_utilization"] = compute.engine_memory or (0.4 if plan.shared_gpus else 0.85)
        if compute.tensor_parallel > 1:
            # Its Ray back end would ask for a placement group of its own inside ours.
            options |= {"tensor_parallel_size": compute.tensor_parallel, "distributed_executor_backend": "mp"}
        self.llm = LLM(
            model=str(family.model.source.folder(weights=True)),
            dtype=plan.dtype,
            max_model_len=length,
            max_num_batched_tokens=max(length, 8192),  # A clip must fit in one batch.
            enforce_eager=not (family.vllm_compiles if compute.compile is None else compute.compile),
            enable_prefix_caching=True,
            mm_processor_cache_gb=0,  # Its two halves can evict differently, which kills the engine.
            generation_config="vllm",  # The checkpoint's own could add a repetition penalty.
            use_tqdm_on_load=False,
            max_logprobs=256,
            logprobs_mode="raw_logprobs",
            **options,
        )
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
        parameters = SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=list(tokens), detokenize=False)
        return [
            NextToken(np.array([output.logprobs[0][token].logprob for token in tokens]), output.token_ids[0])
            for (output,) in self._run(prompts, parameters, version)
        ]

    def _run(self, prompts: Sequence[Prompt], parameters: Any, version: AdapterVersion | None) -> list[list[Any]]:
        if not prompts:
            return []
        requests = [self.family.vllm_request(prompt) for prompt in prompts]
        results = self.llm.generate(requests, parameters, lora_request=self._lora(version), use_tqdm=False)
        for prompt, result in zip(prompts, results, strict=True):
            require(
                tuple(result.prompt_token_ids) == prompt.ids,
                f"vLLM made {len(result.prompt_token_ids)} prompt tokens of {prompt.clip.path}, which differ from "
                f"the learner's {len(prompt.ids)}. Use the tested vLLM, or set --compute.engine transformers.",
            )
        return [result.outputs for result in results]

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
