"""From examples to a loss, on the fast path. This needs only torch and a network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earwitness.models.network import Batch, Network
from earwitness.models.packing import within_budget
from earwitness.products import linear
from earwitness.qa.examples import Example, Objective

MAX_RATIO = 2.0
LOGITS_AT_ONCE = 1 << 24


def micro_batches(examples: Sequence[Example], tokens: int) -> Iterator[Sequence[Example]]:
    return (examples[some] for some in within_budget([example.tokens for example in examples], tokens))


def policy_loss(
    network: Network,
    examples: Sequence[Example],
    objective: Objective,
    reference: Callable[[], AbstractContextManager[None]] | None = None,
) -> tuple[Tensor, dict[str, float]]:
    """These examples' share of the step's loss, and sums over their target tokens for the log.

    Inside `reference()`, the network must compute the model that the KL term is measured from.
    """
    pairs = [(example.prompt, target) for example in examples for target in example.targets]
    targets = [target for _, target in pairs]
    batch = network.batch([prompt.followed_by(target.ids[:-1]) for prompt, target in pairs])
    rows = [path[-len(target.ids) :] for path, target in zip(batch.packed.paths, targets, strict=True)]
    predictions = np.stack([np.concatenate(rows), np.concatenate([target.ids for target in targets])])

    def per_token(values: Sequence[float]) -> Tensor:
        return torch.tensor(np.repeat(values, [len(t.ids) for t in targets]), dtype=torch.float32).to(network.device)

    if objective.kl_weight:
        assert reference is not None
        with reference():
            anchor, _ = _logprobs(network, batch, predictions)
    logprobs, entropy = _logprobs(network, batch, predictions)
    sums = {"tokens": torch.tensor(len(logprobs)), "entropy": entropy.sum()}
    losses = -per_token([target.advantage for target in targets]) * logprobs
    if targets[0].sampler_logprobs is not None:
        sampled = [value for target in targets for value in target.sampler_logprobs or ()]
        drift = logprobs.detach() - torch.tensor(sampled, device=network.device)
        sums["gap"] = drift.abs().sum()
        if objective.stale:
            losses = losses * drift.exp().clamp(max=MAX_RATIO)
    if objective.kl_weight:
        kl = (anchor - logprobs).exp() - (anchor - logprobs) - 1
        losses, sums["kl"] = losses + objective.kl_weight * kl, kl.sum()
    loss = (losses * per_token([1 / len(target.ids) for target in targets])).sum() / objective.completions
    return loss, {name: value.item() for name, value in (sums | {"loss": loss}).items()}


def _logprobs(network: Network, batch: Batch, predictions: np.ndarray) -> tuple[Tensor, Tensor]:
    """Log-prob and entropy for each column (packed position, next token). Equal columns are computed once."""
    distinct, places = np.unique(predictions, axis=1, return_inverse=True)
    (rows, tokens), index = torch.from_numpy(distinct).to(network.device), torch.from_numpy(places.ravel())
    hidden = network(batch).index_select(0, rows)
    logprobs, entropy = _FrozenHead.apply(hidden, network.head.weight, tokens)
    return logprobs.index_select(0, index.to(network.device)), entropy[index]


class _FrozenHead(torch.autograd.Function):
    """Token log-probs with no [tokens, vocabulary] tensor kept or recomputed for the backward pass.

    The head is frozen and each row has one output, so the whole Jacobian is a [tokens, width] tensor,
    which is worked out chunk by chunk while the logits are at hand.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        chosen, entropy, jacobian = [], [], []
        size = max(1, LOGITS_AT_ONCE // len(head))
        for rows, ids in zip(hidden.split(size), tokens[:, None].split(size), strict=True):
            logprobs = linear(rows, head).log_softmax(dim=-1, dtype=torch.float32)
            probabilities = logprobs.exp()
            chosen.append(logprobs.gather(1, ids)[:, 0])
            entropy.append(-logprobs.mul_(probabilities).sum(dim=-1))
            if ctx.needs_input_grad[0]:
                slope = probabilities.neg_().scatter_add_(1, ids, probabilities.new_ones(ids.shape))
                jacobian.append(linear(slope.to(head.dtype), head.T))
        if jacobian:
            ctx.save_for_backward(torch.cat(jacobian))
        outputs = torch.cat(chosen), torch.cat(entropy)
        ctx.mark_non_differentiable(outputs[1])
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        (jacobian,) = ctx.saved_tensors
        return (gradient[:, None] * jacobian).to(jacobian.dtype), None, None
