"""One rank of a learner: a network, its LoRA and Adam. This needs only torch, transformers and PEFT."""

from collections.abc import Sequence
from dataclasses import asdict

import torch
from torch import Tensor

from earwitness.data.audio import Clip
from earwitness.errors import UserError, require
from earwitness.failures import is_out_of_memory, one_line
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.family import Family
from earwitness.models.local_engine import SharedEngine
from earwitness.models.lora import Lora
from earwitness.models.memory import Limits, MemoryPlan
from earwitness.optimizer import Optimizer
from earwitness.rl.examples import Example, Objective
from earwitness.rl.gradient import Gradients
from earwitness.rl.learner import RankUpdate
from earwitness.rl.loss import policy_loss
from earwitness.runs.checkpoints import MOMENTS, Checkpoint


class Rank:
    """As it stands, it is the only one. A subclass joins it to others through the four methods at the end."""

    def __init__(
        self,
        family: Family,
        start: Adapter | LoraSettings,
        optimizer: Optimizer,
        seed: int,
        device: str,
        dtype: str,
        memory: MemoryPlan,
    ) -> None:
        self.optimizer, self.dtype, self.planned = optimizer, getattr(torch, dtype), memory.limits
        self.network = family.load(torch.device(device), self.dtype)
        torch.manual_seed(seed)
        self.lora = Lora(self.network, start)
        self.gradients = Gradients(self.network, self.lora, family.sizes, memory.limits)
        self.engine = SharedEngine(family, self.network, self.lora, memory.cached_tokens)
        self.adam = torch.optim.AdamW(
            self.lora.parameters.values(), betas=(0.9, optimizer.beta2), weight_decay=optimizer.weight_decay
        )
        self._notices: list[str] = []

    def accelerate(self, probe: Sequence[Example], adapter: Adapter, encode_together: bool) -> list[str]:
        """Check the accelerated paths under `adapter`, take those that pass, and say what was wrong with the rest."""
        own = self.lora.export()
        self.lora.load(adapter)
        problems = self.gradients.accelerate(probe, encode_together)
        self.lora.load(own)
        return problems

    def prepare(self, clips: Sequence[Clip]) -> None:
        if self.gradients.audio:
            self.gradients.audio.prepare(clips)

    def update(self, examples: Sequence[Example], objective: Objective, rate: float) -> RankUpdate:
        """One step, which all ranks take together."""
        self._notices = []
        gradient, sums = self._gradient(examples, objective)
        for group in self.adam.param_groups:
            group["lr"] = rate
        norm = self._step(gradient)
        require(
            norm is not None,
            "The gradient is not finite, so the step was not applied. Check the rewards and lower the learning rate.",
        )
        return RankUpdate(sums, norm or 0.0, self._notices)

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
        """Every rank must call this, since each holds a share of the moments."""
        tensors = {f"weight/{name}": weight for name, weight in self.lora.export().weights.items()}
        for name, parameter in self.lora.parameters.items():
            for moment in MOMENTS:
                tensors[f"{moment}/{name}"] = self._moment(parameter, moment).to("cpu", copy=True).numpy()
        return Checkpoint(step, tensors, {"limits": [asdict(self.planned), asdict(self.gradients.limits)]})

    def restore(self, checkpoint: Checkpoint) -> None:
        self.update([], Objective(completions=1), rate=0)  # Adam has no state to set until it has stepped.
        self.lora.load(Adapter(self.lora.alpha, checkpoint.part("weight")))
        for name, parameter in self.lora.parameters.items():
            self._set_state(parameter, {kind: torch.tensor(checkpoint.tensors[f"{kind}/{name}"]) for kind in MOMENTS})
        for state in self.adam.state.values():
            state["step"].fill_(checkpoint.step)
        # Micro-batches decide the rounding, so under the same plan they stay as small as they had to be made.
        planned, used = checkpoint.notes.get("limits", [None, None])
        if planned == asdict(self.planned):
            self.gradients.limits = Limits(**used)

    def _gradient(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, dict[str, float]]:
        """If any rank runs out of memory, all halve their micro-batches and start again."""
        while True:
            found = self._attempt(examples, objective)
            short = self._summed(torch.full((), float(found is None), device=self.network.device))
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
            self._notices.append(f"A learner ran out of memory. Going on with micro-batches of {tokens:,} tokens.")

    def _attempt(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, dict[str, Tensor]] | None:
        """None if memory ran out. Each new length is compiled when it first comes, which may fail too."""
        try:
            return self.gradients(examples, objective)
        except Exception as error:
            if is_out_of_memory(error):
                return None
            if not self.gradients.layers.compiled or isinstance(error, UserError):
                raise
            self._notices.append(f"The compiled layer failed ({one_line(error)}). Going on without it.")
            self.gradients.layers.compiled = None
        return self._attempt(examples, objective)

    def _summed(self, value: Tensor) -> Tensor:
        """Over all ranks."""
        return value

    def _step(self, gradient: Tensor) -> float | None:
        """Apply the sum of all ranks' gradients, and give its norm. None if it was not finite, and not applied."""
        for parameter, part in zip(self.lora.parameters.values(), self.lora.unflatten(gradient), strict=True):
            parameter.grad = part
        norm = torch.nn.utils.clip_grad_norm_(self.lora.parameters.values(), self.optimizer.clip_norm or torch.inf)
        if finite := bool(norm.isfinite()):
            self.adam.step()
        self.adam.zero_grad()
        return norm.item() if finite else None

    def _moment(self, parameter: Tensor, kind: str) -> Tensor:
        return self.adam.state[parameter][kind]

    def _set_state(self, parameter: Tensor, moments: dict[str, Tensor]) -> None:
        """Tell Adam of a parameter's restored weights and moments."""
        for kind, value in moments.items():
            self.adam.state[parameter][kind].copy_(value)
