"""One rank of the learner: PEFT LoRA under DeepSpeed ZeRO-2, by the same code on CPUs and GPUs."""

import logging
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import psutil
import torch

from actors.collective import Meeting, join_group
from actors.compute import Plan
from earwitness.adapters import Adapter, LoraSettings
from earwitness.checkpoints import MOMENTS, Checkpoint
from earwitness.errors import require
from earwitness.models.family import Model
from earwitness.models.lora import Lora
from earwitness.optimizer import Optimizer
from earwitness.qa.examples import Example, Objective
from earwitness.qa.loss import micro_batches, policy_loss

BUCKET_NUMBERS = 5_000_000
"""DeepSpeed's buffers default to 2 GB each, which is far more than an adapter."""
KEPT_SHARE = 0.25
"""Of the free memory, for the activations of a micro-batch that is not recomputed."""


class Learner:
    def __init__(self, model: Model, start: Adapter | LoraSettings, plan: Plan, seed: int) -> None:
        self.plan = plan
        self.meeting: Meeting | None = None
        self.network = model.open().load(torch.device(plan.device), getattr(torch, plan.dtype))
        torch.manual_seed(seed)
        self.lora = Lora(self.network, start)
        self.reference = partial(self.lora.swapped, self.lora.tensors(self.lora.export()))

    def listen(self) -> tuple[str, int]:
        self.meeting = Meeting()
        return self.meeting.address

    def join(self, rank: int, ranks: int, address: tuple[str, int], optimizer: Optimizer) -> None:
        os.environ.update(DS_ACCELERATOR=self.plan.device, RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK="0")
        import deepspeed

        warnings.filterwarnings("ignore", ".*all_gather_into_tensor", FutureWarning)  # DeepSpeed's own call.
        deepspeed.utils.logger.setLevel(logging.ERROR)
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would compile for minutes.
        join_group(rank, ranks, address, self.plan.device, self.meeting, self.plan.compute.stall_minutes)
        self.rank, self.ranks = rank, ranks
        self.free = (
            torch.cuda.mem_get_info()[0] if self.plan.device == "cuda" else psutil.virtual_memory().available / ranks
        )
        self.adam = torch.optim.AdamW(
            self.lora.parameters.values(), betas=(0.9, optimizer.beta2), weight_decay=optimizer.weight_decay
        )
        # DeepSpeed's `bf16` stays off: it would cast LoRA too, and updates at a rate of 7e-7 would round away.
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": optimizer.clip_norm,
            "zero_optimization": {
                "stage": 2,
                "reduce_bucket_size": BUCKET_NUMBERS,
                "allgather_bucket_size": BUCKET_NUMBERS,
            },
        }
        self.engine: Any = deepspeed.initialize(model=self.network, optimizer=self.adam, config=config)[0]

    def update(self, examples: Sequence[Example], objective: Objective, rate: float) -> dict[str, float]:
        """One step with the other ranks. It gives this rank's sums, and the whole gradient's norm."""
        sums: Counter[str] = Counter()
        with self.engine.coalesce_grad_reduction():  # One reduction, however many micro-batches each rank has.
            for some in micro_batches(examples, self.plan.compute.micro_batch_tokens):
                self.network.recompute_activations(self._recomputes(some))
                loss, own = policy_loss(self.network, some, objective, self.reference)
                self.engine.backward(loss * self.ranks)  # DeepSpeed averages over ranks, and we want the sum.
                sums.update(own)
            if not examples:  # ZeRO-2 needs a gradient for every parameter from every rank.
                self.engine.backward(0 * sum(parameter.sum() for parameter in self.lora.parameters.values()))
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.engine.step()
        require(
            self.engine.was_step_applied(),
            "The gradient is not finite, so the step was not applied. Check the rewards and lower the learning rate.",
        )
        return {**sums, "grad_norm": float(self.engine.get_global_grad_norm())}

    def _recomputes(self, examples: Sequence[Example]) -> bool:
        if (wanted := self.plan.compute.gradient_checkpointing) is not None:
            return wanted
        return self.network.activation_bytes(sum(example.tokens for example in examples)) > KEPT_SHARE * self.free

    def gap(self, example: Example, adapter: Adapter) -> float:
        """The mean distance between the sampler's log-probs and ours, under `adapter`."""
        with self.lora.swapped(self.lora.tensors(adapter)):
            _, sums = policy_loss(self.network, [example], Objective(completions=1))
        return sums["gap"] / sums["tokens"]

    def adapter(self) -> Adapter:
        return self.lora.export()

    def checkpoint(self, step: int) -> Checkpoint | None:
        """Every rank must call this, since each holds a share of the moments. Rank 0 gives the result."""
        from deepspeed.utils import safe_get_full_optimizer_state

        tensors = {f"weight/{name}": weight for name, weight in self.lora.export().weights.items()}
        for name, parameter in self.lora.parameters.items():
            for moment in MOMENTS:
                tensors[f"{moment}/{name}"] = safe_get_full_optimizer_state(parameter, moment).cpu().numpy()
        return Checkpoint(step, tensors) if self.rank == 0 else None

    def restore(self, checkpoint: Checkpoint) -> None:
        from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

        self.update([], Objective(completions=1), rate=0)  # Adam has no state to set until it has stepped.
        self.lora.load(Adapter(self.lora.alpha, checkpoint.part("weight")))
        for name, parameter in self.lora.parameters.items():
            safe_set_full_fp32_param(parameter, parameter.data.clone())
            for moment in MOMENTS:
                safe_set_full_optimizer_state(parameter, torch.tensor(checkpoint.tensors[f"{moment}/{name}"]), moment)
        for state in self.adam.state.values():
            state["step"].fill_(checkpoint.step)
