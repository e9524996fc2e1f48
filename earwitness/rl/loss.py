"""From examples to a loss, on the fast path. This needs only torch and a network."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earwitness.models.memory import Limits
from earwitness.models.network import Batch, Network
from earwitness.models.prompt import Prompt
from earwitness.products import linear
from earwitness.rl.examples import Example, Objective
from earwitness.transfer import to_device

MAX_RATIO = 2.0
Reference = Callable[[], AbstractContextManager[None]]
"""Inside `reference()`, the network computes the model that the KL term is measured from."""


def policy_loss(
    network: Network,
    examples: Sequence[Example],
    objective: Objective,
    reference: Reference | None = None,
    *,
    pack: Callable[[Sequence[Prompt]], Batch] | None = None,
    forward: Callable[[Batch], Tensor] | None = None,
    logit_rows: int = Limits.logit_rows,
) -> tuple[Tensor, dict[str, Tensor]]:
    """These examples' share of the step's loss, and sums over their target tokens for the log.

    Nothing here waits for the device. `pack` and `forward` stand in for the network's own.
    """
    pairs = [(example.prompt, target) for example in examples for target in example.targets]
    targets, device = [target for _, target in pairs], network.device
    batch = (pack or network.batch)([prompt.followed_by(target.ids[:-1]) for prompt, target in pairs])
    places = [path[-len(target.ids) :] for path, target in zip(batch.packed.paths, targets, strict=True)]
    # Each column is a packed position and its next token. Equal ones are computed once.
    predictions = np.stack([np.concatenate(places), np.concatenate([target.ids for target in targets])])
    distinct, inverse = np.unique(predictions, axis=1, return_inverse=True)
    (rows, tokens), index = to_device(distinct, device), to_device(inverse.ravel(), device)

    def logprobs_and_entropy() -> list[Tensor]:
        hidden = (forward or network)(batch).index_select(0, rows)
        return [x.index_select(0, index) for x in _FrozenHead.apply(hidden, network.head.weight, tokens, logit_rows)]

    def per_token(values: Sequence[float]) -> Tensor:
        return to_device(np.repeat(values, [len(target.ids) for target in targets]).astype(np.float32), device)

    if objective.kl_weight:
        assert reference is not None
        with reference():
            anchor, _ = logprobs_and_entropy()
    logprobs, entropy = logprobs_and_entropy()
    sums = {"tokens": entropy.new_full((), len(entropy)), "entropy": entropy.sum()}
    losses = -per_token([target.advantage for target in targets]) * logprobs
    if targets[0].sampler_logprobs is not None:
        sampled = np.concatenate([target.sampler_logprobs or () for target in targets], dtype=np.float32)
        drift = logprobs.detach() - to_device(sampled, device)
        sums["gap"] = drift.abs().sum()
        if objective.stale:
            losses = losses * drift.exp().clamp(max=MAX_RATIO)
    if objective.kl_weight:
        kl = (anchor - logprobs).exp() - (anchor - logprobs) - 1
        losses, sums["kl"] = losses + objective.kl_weight * kl, kl.detach().sum()
    shares = per_token([1 / (objective.length or len(target.ids)) for target in targets])
    loss = (losses * shares).sum() / objective.completions
    return loss, sums | {"loss": loss.detach()}


class _FrozenHead(torch.autograd.Function):
    """Token log-probs with no [tokens, vocabulary] tensor kept or recomputed for the backward pass.

    The head is frozen and each row has one output, so the whole Jacobian is a [tokens, width] tensor,
    which is worked out chunk by chunk while the logits are at hand.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, tokens: Tensor, size: int) -> tuple[Tensor, Tensor]:
        chosen, entropy, jacobian = [], [], []
        for rows, ids in zip(hidden.split(size), tokens[:, None].split(size), strict=True):
            logprobs = linear(rows, head).log_softmax(dim=-1, dtype=torch.float32)
            probabilities = logprobs.exp()
            chosen.append(logprobs.gather(1, ids)[:, 0])
            entropy.append(-logprobs.mul_(probabilities).sum(dim=-1))
            if ctx.needs_input_grad[0]:
                slope = probabilities.neg_().scatter_add_(1, ids, probabilities.new_ones(ids.shape))
                jacobian.append(linear(slope.to(head.dtype), head.T))
                del slope
            del logprobs, probabilities  # Or they would stand beside the next chunk's.
        if jacobian:
            ctx.save_for_backward(torch.cat(jacobian))
        outputs = torch.cat(chosen), torch.cat(entropy)
        ctx.mark_non_differentiable(outputs[1])
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        (jacobian,) = ctx.saved_tensors
        return (gradient[:, None] * jacobian).to(jacobian.dtype), None, None, None
