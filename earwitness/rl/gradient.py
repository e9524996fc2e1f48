"""A rank's share of a step's gradient, in micro-batches that bound memory. This needs no Ray and no DeepSpeed."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from earwitness.failures import one_line
from earwitness.models.layers import Layers
from earwitness.models.lora import Lora
from earwitness.models.memory import Limits
from earwitness.models.network import Network
from earwitness.models.sizes import Sizes
from earwitness.models.step_audio import StepAudio
from earwitness.rl.examples import Example, Objective, micro_batches
from earwitness.rl.loss import policy_loss

log = logging.getLogger(__name__)
MAX_DIFFERENCE = {torch.float32: 1e-3, torch.bfloat16: 0.2}
"""Between an accelerated gradient and the plain one, as a share of its length. Rounding stays well below these."""


class Gradients:
    def __init__(self, network: Network, lora: Lora, sizes: Sizes, limits: Limits) -> None:
        self.network, self.lora, self.limits = network, lora, limits
        self.layers = Layers(network, sizes)
        self.audio: StepAudio | None = None
        self.reference = partial(lora.swapped, lora.tensors(lora.export()))

    def __call__(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, dict[str, Tensor]]:
        """The gradient of all of LoRA's parameters as one vector, and sums for the log. It never waits for a GPU."""
        parameters = list(self.lora.parameters.values())
        gradient, sums = parameters[0].new_zeros(sum(map(torch.numel, parameters))), dict[str, Tensor]()
        parts = self.lora.unflatten(gradient)
        for some in micro_batches(examples, self.limits.micro_batch_tokens):
            loss, own = self.loss(some, objective)
            torch._foreach_add_(parts, torch.autograd.grad(loss, parameters))
            sums |= {name: sums.get(name, 0) + value for name, value in own.items()}
        return gradient, sums

    def loss(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, dict[str, Tensor]]:
        return policy_loss(
            self.network,
            examples,
            objective,
            self.reference,
            pack=self.audio.batch if self.audio else None,
            forward=partial(self.layers.forward, limits=self.limits),
            logit_rows=self.limits.logit_rows,
        )

    def accelerate(self, probe: Sequence[Example], together: bool = True, backend: str = "inductor") -> list[str]:
        """Take each accelerated path that gives the plain gradient on `probe`, and say what was wrong with the others.

        LoRA must not be at its start, where half of the gradient is 0.
        """
        objective = Objective(sum(len(example.targets) for example in probe))
        plain, problems = self(probe, objective)[0], []

        def proves_itself(name: str) -> bool:
            try:
                difference = ((self(probe, objective)[0] - plain).norm() / plain.norm()).item()
            except Exception as error:  # Compilers, drivers and kernels each have errors of their own.
                problems.append(f"{name} failed ({one_line(error)})")
                return False
            log.debug("%s: the gradient differs from the plain one by %.2g.", name, difference)
            if not (sound := difference <= MAX_DIFFERENCE[self.network.head.weight.dtype]):
                problems.append(f"{name} gave a gradient that differs from the plain one by {difference:.0%}")
            return sound

        self.audio = StepAudio(self.network) if together else None
        if together and not proves_itself("Encoding clips together"):
            self.audio = None
        self.layers.compile(backend)
        if not proves_itself("The compiled layer"):
            self.layers.compiled = None
        if self.audio:
            self.network.encoder_cache.clear()
        return problems

    def shrink(self) -> bool:
        """Halve the limits after running out of memory. False once each sequence runs alone, all recomputed."""
        sizes, tokens = self.layers.sizes, self.limits.micro_batch_tokens
        if tokens == 1 and not self.limits.activation_bytes:
            return False
        room = min(self.limits.activation_bytes, sizes.activations(tokens, 1, 0))
        self.limits = replace(self.limits, activation_bytes=room * (tokens > 2)).halved()
        return True
