"""One rank of the learner: PEFT LoRA under DeepSpeed ZeRO-2, by the same code on CPUs and GPUs."""

import logging
import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from actors.compute import Plan
from actors.rendezvous import Rendezvous, join_group
from earwitness.data.audio import Clip
from earwitness.errors import require
from earwitness.failures import is_out_of_memory, one_line
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.family import Model
from earwitness.models.local_engine import SharedEngine
from earwitness.models.lora import Lora
from earwitness.models.memory import Limits
from earwitness.optimizer import Optimizer
from earwitness.rl.examples import Example, Objective
from earwitness.rl.gradient import Gradients
from earwitness.rl.loss import policy_loss
from earwitness.runs.checkpoints import MOMENTS, Checkpoint

BUCKET_NUMBERS = 5_000_000
"""DeepSpeed's buffers default to 2 GB each, which is far more than an adapter."""


class Learner:
    def __init__(self, model: Model, start: Adapter | LoraSettings, plan: Plan, seed: int) -> None:
        # Micro-batches vary in length, which would strand a GPU's memory in blocks of the wrong sizes.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
        self.plan, self.dtype, family = plan, getattr(torch, plan.dtype), model.open()
        self.rendezvous: Rendezvous | None = None
        self.network = family.load(torch.device(plan.device), self.dtype)
        torch.manual_seed(seed)
        self.lora = Lora(self.network, start)
        self.gradients = Gradients(self.network, self.lora, family.sizes, plan.memory.limits)
        self.engine = SharedEngine(family, self.network, self.lora, plan.memory.cached_tokens)
        self.notices: list[str] = []

    def listen(self) -> tuple[str, int]:
        self.rendezvous = Rendezvous()
        return self.rendezvous.address

    def join(self, rank: int, ranks: int, address: tuple[str, int], optimizer: Optimizer) -> None:
        os.environ.update(DS_ACCELERATOR=self.plan.device, RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK="0")
        import deepspeed

        warnings.filterwarnings("ignore", ".*all_gather_into_tensor", FutureWarning)  # DeepSpeed's own call.
        deepspeed.utils.logger.setLevel(logging.ERROR)
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would compile for minutes.
        join_group(rank, ranks, address, self.plan.device, self.rendezvous, self.plan.compute.stall_minutes)
        self.rank, self.ranks = rank, ranks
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
        # It gets LoRA alone, or it would send every rank the frozen weights that they all have.
        trained = torch.nn.ParameterList(self.lora.parameters.values())
        self.zero: Any = deepspeed.initialize(model=trained, optimizer=self.adam, config=config)[0]

    def accelerate(self, probe: Sequence[Example], adapter: Adapter) -> list[str]:
        """Check the accelerated paths under `adapter`, take those that pass, and say what was wrong with the rest."""
        own = self.lora.export()
        self.lora.load(adapter)
        # An engine on the same weights has encoded the clips already.
        problems = self.gradients.accelerate(probe, together=not self.plan.shared_weights)
        self.lora.load(own)
        return problems

    def prepare(self, clips: Sequence[Clip]) -> None:
        if self.gradients.audio:
            self.gradients.audio.prepare(clips)

    def update(
        self, examples: Sequence[Example], objective: Objective, rate: float
    ) -> tuple[dict[str, float], list[str]]:
        """One step with the other ranks. It gives this rank's sums with the whole gradient's norm, and any notices."""
        self.notices = []
        gradient, sums = self._gradient(examples, objective)
        # DeepSpeed reduces what a backward pass leaves. It averages over ranks, and we want the sum.
        flat = torch.cat([parameter.flatten() for parameter in self.lora.parameters.values()])
        self.zero.backward(flat @ gradient.mul_(self.ranks))
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.zero.step()
        require(
            self.zero.was_step_applied(),
            "The gradient is not finite, so the step was not applied. Check the rewards and lower the learning rate.",
        )
        return {**sums, "grad_norm": float(self.zero.get_global_grad_norm())}, self.notices

    def _gradient(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, dict[str, float]]:
        """If any rank runs out of memory, all halve their micro-batches and start again."""
        while True:
            found = self._attempt(examples, objective)
            short = torch.full((), float(found is None), device=self.network.device)
            torch.distributed.all_reduce(short)
            gradient, sums = found or (short, {})
            ranks_short, *values = torch.stack([short, *sums.values()]).tolist()  # The step's one wait for the device.
            if not ranks_short:
                if self.gradients.audio:
                    self.gradients.audio.forget()
                return gradient, dict(zip(sums, values, strict=True))
            del found, gradient
            torch.cuda.empty_cache()
            require(
                self.gradients.shrink(),
                "A learner ran out of memory on a single sequence, with every layer recomputed. "
                "Free its device, or lower --sampling.max_tokens or --prompt.crop_seconds.",
            )
            tokens = self.gradients.limits.micro_batch_tokens
            self.notices.append(f"A learner ran out of memory. Going on with micro-batches of {tokens:,} tokens.")

    def _attempt(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, dict[str, Tensor]] | None:
        """None if memory ran out. Each new length is compiled when it first comes, which may fail too."""
        try:
            return self.gradients(examples, objective)
        except Exception as error:
            if is_out_of_memory(error):
                return None
            if not self.gradients.layers.compiled:
                raise
            self.notices.append(f"The compiled layer failed ({one_line(error)}). Going on without it.")
            self.gradients.layers.compiled = None
        return self._attempt(examples, objective)

    def gap(self, example: Example, adapter: Adapter) -> float:
        """The mean distance between the sampler's log-probs and those of our plain path, under `adapter`."""
        with self.lora.swapped(self.lora.tensors(adapter)):
            _, sums = policy_loss(self.network, [example], Objective(completions=1))
        return (sums["gap"] / sums["tokens"]).item()

    def adapter(self) -> Adapter:
        return self.lora.export()

    def engine_adapter(self) -> Adapter:
        """Engines cast it to the model's type anyway, and bfloat16 is half as much to send."""
        return self.lora.export(self.dtype)

    def checkpoint(self, step: int) -> Checkpoint | None:
        """Every rank must call this, since each holds a share of the moments. Rank 0 gives the result."""
        from deepspeed.utils import safe_get_full_optimizer_state

        tensors = {f"weight/{name}": weight for name, weight in self.lora.export().weights.items()}
        for name, parameter in self.lora.parameters.items():
            for moment in MOMENTS:
                tensors[f"{moment}/{name}"] = safe_get_full_optimizer_state(parameter, moment).cpu().numpy()
        limits = [asdict(limits) for limits in (self.plan.memory.limits, self.gradients.limits)]
        return Checkpoint(step, tensors, {"limits": limits}) if self.rank == 0 else None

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
        # Micro-batches decide the rounding, so under the same plan they stay as small as they had to be made.
        planned, used = checkpoint.notes.get("limits", [None, None])
        if planned == asdict(self.plan.memory.limits):
            self.gradients.limits = Limits(**used)
