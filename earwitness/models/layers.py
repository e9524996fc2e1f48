"""How a learner runs its decoder's layers: compiled or as they are, and with as few recomputed as will fit."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from earwitness.models.attention import BLOCK, TreeAttention, block_mask, dense_mask
from earwitness.models.memory import Limits
from earwitness.models.network import Batch, Network
from earwitness.models.sizes import Sizes

SHAPES = 8
"""A compiled layer sees at most this many lengths up to the micro-batch's, and four for each doubling past it."""
MOST_GRAPHS = 64


class Layers:
    """The network computes as before, except inside `forward`."""

    def __init__(self, network: Network, sizes: Sizes) -> None:
        self.network, self.sizes = network, replace(sizes, item=network.head.weight.element_size())
        self.compiled: Callable[..., Tensor] | None = None
        # Only `forward` is replaced, so that a layer's hooks, such as DeepStack's, stay outside the graph.
        for depth, layer in enumerate(network.decoder.layers):
            layer.forward = partial(self._layer, depth, layer)
        for module in network.decoder.layers.modules() if self.sizes.item < 4 else ():
            if (kind := module.__class__).__name__.endswith("RMSNorm"):
                module.__class__ = _keeping_only_its_input(kind)

    def compile(self, backend: str = "inductor") -> None:
        """One graph for each length serves every layer. Each is compiled when it is first needed."""
        torch.compiler.config.recompile_limit = max(MOST_GRAPHS, torch.compiler.config.recompile_limit)
        self.compiled = torch.compile(_masked_layer, backend=backend, dynamic=False, fullgraph=True)

    def forward(self, batch: Batch, limits: Limits) -> Tensor:
        """Final hidden states, [tokens, width]. A compiled pass adds rows of padding at the end."""
        device, tokens = self.network.device, len(batch.packed.ids)
        if self.compiled:
            tokens = padded_length(tokens, limits.micro_batch_tokens)
            batch = replace(batch, packed=batch.packed.padded(tokens))
            mask = (block_mask if device.type == "cuda" else dense_mask)(batch.packed.ends, device)
            pattern: dict[str, Any] = {"tree_mask": mask}
            key_copies = None
        else:
            pattern = {"attend": (tree := TreeAttention(batch.packed, device))}
            repeats = self.sizes.queries / self.sizes.keys if device.type == "cuda" else 1
            key_copies = repeats * sum(tree.sizes) / tokens
        recomputed = self.sizes.layers_to_recompute(tokens, key_copies, limits.activation_bytes)
        return self.network(batch, recomputed=recomputed * torch.is_grad_enabled(), **pattern)

    def _layer(
        self, depth: int, layer: nn.Module, hidden: Tensor, *args: Any, recomputed: int = 0, **kw: Any
    ) -> Tensor:
        if self.compiled and "tree_mask" in kw:
            # The first layer's input has no gradient, which would take a graph of its own.
            hidden = hidden if hidden.requires_grad else hidden.detach().requires_grad_(torch.is_grad_enabled())
            run = partial(self.compiled, layer, rotations=kw["position_embeddings"], mask=kw["tree_mask"])
        else:
            run = partial(_plain_layer, layer, args, kw)
        if depth < recomputed:
            return checkpoint(run, hidden, use_reentrant=False, preserve_rng_state=False)
        return run(hidden)


def padded_length(tokens: int, micro_batch_tokens: int) -> int:
    step = BLOCK * math.ceil(micro_batch_tokens / SHAPES / BLOCK)
    while tokens > SHAPES * step:
        step *= 2
    return step * math.ceil(tokens / step)


@cache
def _keeping_only_its_input(norm: Any) -> Any:
    """transformers' norms keep a float32 copy of a bfloat16 input. Working them out again costs next to nothing."""

    def forward(self: nn.Module, x: Tensor) -> Tensor:
        if not x.requires_grad or torch.compiler.is_compiling():
            return norm.forward(self, x)
        return checkpoint(norm.forward, self, x, use_reentrant=False, preserve_rng_state=False)

    return type(f"Lean{norm.__name__}", (norm,), {"forward": forward})


def _plain_layer(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], hidden: Tensor) -> Tensor:
    return type(layer).forward(layer, hidden, *args, **kwargs)


def _masked_layer(layer: nn.Module, hidden: Tensor, rotations: Any, mask: Any) -> Tensor:
    return type(layer).forward(layer, hidden, position_embeddings=rotations, tree_mask=mask, use_cache=False)
