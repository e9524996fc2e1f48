"""What vLLM is started with. This imports no vLLM."""

from typing import Any

from actors.compute import Plan
from earwitness.errors import require
from earwitness.models.family import Family
from earwitness.models.memory import Workload

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The sizes that vLLM accepts for its LoRA buffers."""
GRAPHS_FOR_DECODING = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
"""Nothing is traced, and prefill, where the audio enters, is not captured."""


def vllm_options(family: Family, plan: Plan, workload: Workload) -> dict[str, Any]:
    length = min(workload.engine_tokens, family.context_tokens)
    options: dict[str, Any] = family.vllm_options() | {
        "dtype": plan.dtype,
        "max_model_len": length,
        "max_num_batched_tokens": max(length, 8192),  # A clip must fit in one batch.
        "enforce_eager": not plan.compiled,
        "enable_prefix_caching": True,
        "mm_processor_cache_gb": 0,  # Its two halves can evict differently, which kills the engine.
        "generation_config": "vllm",  # The checkpoint's own could add a repetition penalty.
        "use_tqdm_on_load": False,
        "max_logprobs": 256,
        "logprobs_mode": "raw_logprobs",
    }
    options["limit_mm_per_prompt"] = options.get("limit_mm_per_prompt", {}) | {"audio": max(1, workload.clips)}
    if plan.compiled and not family.vllm_compiles:
        options["compilation_config"] = dict(GRAPHS_FOR_DECODING)
    if rank := workload.lora_rank:
        require(rank <= LORA_RANKS[-1], f"vLLM takes LoRA ranks up to {LORA_RANKS[-1]}. Lower it.")
        options |= {"enable_lora": True, "max_lora_rank": next(size for size in LORA_RANKS if size >= rank)}
        options["max_loras"] = workload.versions
    if (width := plan.compute.tensor_parallel) > 1:
        # Its Ray back end would ask for a placement group of its own inside ours.
        options |= {"tensor_parallel_size": width, "distributed_executor_backend": "mp"}
    return options
