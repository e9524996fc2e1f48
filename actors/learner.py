"""One rank of the learner under DeepSpeed ZeRO-2, by the same code on CPUs and GPUs."""

import logging
import os
import warnings
from typing import Any

import torch
from torch import Tensor

from actors.compute import Plan
from actors.process import release_free_memory
from actors.rendezvous import Rendezvous, join_group
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.family import Model
from earwitness.optimizer import Optimizer
from earwitness.rl.rank import Rank
from earwitness.runs.checkpoints import Checkpoint

BUCKET_NUMBERS = 5_000_000
"""DeepSpeed's buffers default to 2 GB each, which is far more than an adapter."""


class ZeroRank(Rank):
    def __init__(
        self, model: Model, start: Adapter | LoraSettings, optimizer: Optimizer, seed: int, plan: Plan
    ) -> None:
        # Micro-batches vary in length, which would strand a GPU's memory in blocks of the wrong sizes.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
        super().__init__(model.open(), start, optimizer, seed, plan.device, plan.dtype, plan.memory)
        self.plan = plan
        self.rendezvous: Rendezvous | None = None

    def listen(self) -> tuple[str, int]:
        self.rendezvous = Rendezvous()
        return self.rendezvous.address

    def join(self, rank: int, ranks: int, address: tuple[str, int]) -> None:
        os.environ.update(DS_ACCELERATOR=self.plan.device, RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK="0")
        import deepspeed

        warnings.filterwarnings("ignore", ".*all_gather_into_tensor", FutureWarning)  # DeepSpeed's own call.
        deepspeed.utils.logger.setLevel(logging.ERROR)
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would compile for minutes.
        join_group(rank, ranks, address, self.plan.device, self.rendezvous, self.plan.compute.stall_minutes)
        self.rank, self.ranks = rank, ranks
        # DeepSpeed's `bf16` stays off: it would cast LoRA too, and updates at a rate of 7e-7 would round away.
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": self.optimizer.clip_norm,
            "zero_optimization": {
                "stage": 2,
                "reduce_bucket_size": BUCKET_NUMBERS,
                "allgather_bucket_size": BUCKET_NUMBERS,
            },
        }
        # It gets LoRA alone, or it would send every rank the frozen weights that they all have.
        trained = torch.nn.ParameterList(self.lora.parameters.values())
        self.zero: Any = deepspeed.initialize(model=trained, optimizer=self.adam, config=config)[0]

    def checkpoint(self, step: int) -> Checkpoint | None:
        """All ranks end up with the same, so only the first sends it."""
        release_free_memory()  # The driver is about to hold several copies.
        checkpoint = super().checkpoint(step)
        return checkpoint if self.rank == 0 else None

    def _summed(self, value: Tensor) -> Tensor:
        torch.distributed.all_reduce(value)
        return value

    def _step(self, gradient: Tensor) -> float | None:
        # DeepSpeed reduces what a backward pass leaves. It averages over ranks, and we want the sum.
        flat = torch.cat([parameter.flatten() for parameter in self.lora.parameters.values()])
        self.zero.backward(flat @ gradient.mul_(self.ranks))
        self.zero.step()
        return float(self.zero.get_global_grad_norm()) if self.zero.was_step_applied() else None

    def _moment(self, parameter: Tensor, kind: str) -> Tensor:
        from deepspeed.utils import safe_get_full_optimizer_state

        return safe_get_full_optimizer_state(parameter, kind)

    def _set_state(self, parameter: Tensor, moments: dict[str, Tensor]) -> None:
        from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

        safe_set_full_fp32_param(parameter, parameter.data.clone())
        for kind, value in moments.items():
            safe_set_full_optimizer_state(parameter, value, kind)
