"""The update of TRL's AsyncGRPOTrainer on a CPU, for gdpo_step.py, which runs this in TRL's environment.

As released, that trainer needs a vLLM server, FlashAttention and a CUDA device. Here random rollouts stand in for the
server and torch's attention for that kernel. Its prefix trees, forward pass, loss and optimizer are its own.
"""

import json
import queue
import sys
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from trl_step import common_arguments, common_settings

# isort: split
from trl.trainer import async_grpo_trainer, utils
from trl.trainer.async_grpo_config import AsyncGRPOConfig


def chain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    softmax_scale: float,
    **_: Any,
) -> Tensor:
    """`flash_attn_varlen_func` with causal=True, of [tokens, heads, width]. A chain's queries are its last keys."""

    def chains(x: Tensor, offsets: Tensor) -> list[Tensor]:
        parts = x.split([end - start for start, end in pairwise(offsets.tolist())])
        return [part.transpose(0, 1)[None] for part in parts]

    outputs = []
    for q, k, v in zip(
        chains(query, cu_seqlens_q), chains(key, cu_seqlens_k), chains(value, cu_seqlens_k), strict=True
    ):
        shared = k.shape[2] - q.shape[2]
        mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(shared) if shared else None
        output = functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=not shared, scale=softmax_scale, enable_gqa=True
        )
        outputs.append(output[0].transpose(0, 1))
    return torch.cat(outputs)


def adapt_to_cpu() -> None:
    async_grpo_trainer._flash_attn = lambda fa4: SimpleNamespace(flash_attn_varlen_func=chain_attention)
    async_grpo_trainer.get_peak_flops_per_device = lambda *_: None  # It asks CUDA for the card's name.
    utils._use_triton = lambda device: True  # There it only keeps prompt tokens out of the head, as on a GPU.


class TrainerWithoutServer(async_grpo_trainer.AsyncGRPOTrainer):
    def _init_lora_sync(self, model: Any) -> bool:
        return True

    def _sync_weight(self) -> None:
        """Our update's time does not hold the adapter's transfer either."""

    def feed(self, samples: list[Any]) -> None:
        self.rollout_worker.start = lambda: None
        self.rollout_queue: queue.Queue[Any] = queue.Queue()
        for sample in samples:
            self.rollout_queue.put(sample)


def random_group(number: int, work: dict[str, Any], rng: np.random.Generator) -> list[Any]:
    vocabulary, length = work["shape"]["vocab_size"], work["prompt_tokens"] + work["tokens"]
    prompt = rng.integers(vocabulary, size=work["prompt_tokens"])
    return [
        async_grpo_trainer.RolloutSample(
            prompt=[],
            completion=[],
            input_ids=np.concatenate([prompt, completion]),
            completion_mask=np.arange(length) >= len(prompt),
            old_log_probs=np.full(length, -np.log(vocabulary)),
            sampling_mask=np.zeros(0, int),
            sampling_mask_counts=np.zeros(length, int),
            sampler_ids=np.zeros((length, 0), int),
            sampler_log_probs=np.zeros((length, 0)),
            advantage=rng.normal(),
            model_version=0,
            group_id=number,
            metrics={},
        )
        for completion in rng.integers(vocabulary, size=(work["completions"], work["tokens"]))
    ]


def main(work: dict[str, Any]) -> None:
    adapt_to_cpu()
    # Each branch of its tree repeats the prompt's last token.
    group_tokens = work["prompt_tokens"] + work["completions"] * (work["tokens"] + 1)
    groups_at_once = work["peer_micro_batch"] // work["completions"]
    settings = AsyncGRPOConfig(
        token_budget=groups_at_once * group_tokens,
        score_centering=False,  # Ours has no such term, so it is spared the work.
        **common_settings(work),
    )
    trainer, rng = TrainerWithoutServer(args=settings, **common_arguments(work)), np.random.default_rng(0)
    groups = work["groups"] * (work["steps"] + 1) + 3 * groups_at_once  # Its loader looks ahead.
    trainer.feed([sample for number in range(groups) for sample in random_group(number, work, rng)])
    trainer.train()
    for step in trainer.state.log_history[:-1]:
        assert step["batch/trained_tokens_per_step"] == work["groups"] * work["completions"] * work["tokens"]
        assert step["batch/forwarded_tokens_per_step"] <= work["groups"] * group_tokens, "It shared no prefix."


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
