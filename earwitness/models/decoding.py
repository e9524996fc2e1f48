"""Token-by-token decoding in which a group's completions share one copy of their prompt's keys and values."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earwitness.models.attention import TreeAttention
from earwitness.models.engine import Completion, Sampling
from earwitness.models.memory import PREFILL_TOKENS
from earwitness.models.network import Network
from earwitness.models.packing import within_budget
from earwitness.models.prompt import Prompt


class GroupCache:
    """Keys and values of prompts, and of the completions that grow from them.

    Axes: 2 (keys, values), G groups, K key heads, N completions of a group, R query heads of a key head,
    P prompt tokens, T completion tokens, D head size.
    """

    def __init__(self, prompts: Sequence[Prompt], sampling: Sampling, device: torch.device) -> None:
        self.lengths = torch.tensor([len(prompt.ids) for prompt in prompts], device=device)
        self.padding = torch.arange(int(self.lengths.max()), device=device) >= self.lengths[:, None]  # [G, P]
        self.size, self.room = sampling.completions, sampling.max_tokens
        self.shared: dict[int, Tensor] = {}  # [2, G, K, P, D] by layer
        self.own: dict[int, Tensor] = {}  # [2, G, K, N, T, D] by layer
        self.step = 0
        self.group = self.member = torch.empty(0)

    def store(self, layer: int, groups: slice, paths: Tensor, key: Tensor, value: Tensor) -> None:
        """Keep a layer's prefill for some groups, whose tokens are at the [G, P] `paths` of a packed batch."""
        if layer not in self.shared:
            (count, longest), (_, heads, _, dim) = self.padding.shape, key.shape
            self.shared[layer] = key.new_zeros(2, count, heads, longest, dim)
            self.own[layer] = key.new_empty(2, count, heads, self.size, self.room, dim)
        self.shared[layer][:, groups, :, : paths.shape[1]] = torch.cat([key, value])[:, :, paths].transpose(1, 2)

    def keep(self, groups: list[int]) -> None:
        """Before decoding starts, leave out all other groups."""
        if len(groups) < len(self.lengths):
            self.lengths, self.padding = self.lengths[groups], self.padding[groups]
            self.shared = {layer: stored[:, groups] for layer, stored in self.shared.items()}
            self.own = {layer: room[:, : len(groups)] for layer, room in self.own.items()}

    def clear(self) -> None:
        self.shared, self.own = {}, {}

    def advance(self, step: int, running: Tensor) -> Tensor:
        """Say which completions the next tokens belong to, and get those tokens' positions."""
        self.step, self.group, self.member = step, running // self.size, running % self.size
        return self.lengths[self.group] + step

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        (shared_keys, shared_values), own = self.shared[layer], self.own[layer][..., : self.step + 1, :]
        groups, heads, longest, dim = shared_keys.shape
        own[..., -1, :] = 0  # Finished completions write nothing, and the memory is not initialised.
        own[:, self.group, :, self.member, -1] = torch.cat([key, value]).permute(2, 0, 1, 3)
        grid = query.new_zeros(groups, heads, self.size, query.shape[1] // heads, dim)  # [G, K, N, R, D]
        grid[self.group, :, self.member] = (query[0] * scale).transpose(0, 1).unflatten(1, (heads, -1))
        to_prompt = (grid.flatten(2, 3) @ shared_keys.mT).masked_fill_(self.padding[:, None, None], -torch.inf)
        scores = torch.cat([to_prompt.unflatten(2, (self.size, -1)), grid @ own[0].mT], dim=-1)
        weights = scores.softmax(dim=-1, dtype=torch.float32).to(query.dtype)
        output = (weights[..., :longest].flatten(2, 3) @ shared_values).view_as(grid)
        output += weights[..., longest:] @ own[1]
        return output[self.group, :, self.member].flatten(1, 2).transpose(0, 1)[None]


def prefill(network: Network, prompts: Sequence[Prompt], cache: GroupCache | None = None) -> Tensor:
    """The [prompts, width] hidden states at each prompt's last token."""
    # Neighbours on the same audio, such as the views of a question, share its tokens and stay together.
    costs = [len(prompts[0].ids)] + [
        len(prompt.ids) - _shared_start(before, prompt).count(network.audio_id) for before, prompt in pairwise(prompts)
    ]
    return torch.cat([_prefill(network, prompts, some, cache) for some in within_budget(costs, PREFILL_TOKENS)])


def _shared_start(first: Prompt, second: Prompt) -> tuple[int, ...]:
    """The ids that both start with, if their clips are the same."""
    if first.clips != second.clips:
        return ()
    size = min(len(first.ids), len(second.ids))
    differ = np.flatnonzero(np.not_equal(first.ids[:size], second.ids[:size]))
    return first.ids[: differ[0] if len(differ) else size]


def _prefill(network: Network, prompts: Sequence[Prompt], some: slice, cache: GroupCache | None) -> Tensor:
    batch = network.batch(prompts[some])
    tree = TreeAttention(batch.packed, network.device)
    paths = pad_sequence([torch.from_numpy(path) for path in batch.packed.paths], True).to(network.device)

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if cache:
            cache.store(layer, some, paths, key, value)
        return tree(layer, query, key, value, scale)

    return network(batch, attend)[[int(path[-1]) for path in batch.packed.paths]]


def generate(
    network: Network,
    cache: GroupCache,
    logits: Tensor,
    seeds: Sequence[int],
    sampling: Sampling,
    stop_ids: Sequence[int],
) -> list[list[Completion]]:
    """Go on from prefilled prompts, whose next-token `logits` are [prompts, vocabulary]."""
    device, shape = network.device, (sampling.completions, sampling.max_tokens)
    # Each prompt's own seed gives its random numbers, so its completions do not depend on the batch.
    draws = np.concatenate([np.random.default_rng(seed).random(shape, np.float32) for seed in seeds])
    uniform, stops = torch.from_numpy(draws).to(device), torch.tensor(stop_ids, device=device)
    ids, logprobs = torch.full_like(uniform, -1, dtype=torch.long), torch.zeros_like(uniform)
    logits = logits.repeat_interleave(sampling.completions, dim=0)
    running = torch.arange(len(ids), device=device)
    for step in range(sampling.max_tokens):
        distribution = logits.log_softmax(dim=-1, dtype=torch.float32)
        tokens = draw(distribution, uniform[running, step], sampling)
        ids[running, step], logprobs[running, step] = tokens, distribution.gather(1, tokens[:, None])[:, 0]
        going_on = ~torch.isin(tokens, stops)
        running, tokens = running[going_on], tokens[going_on]
        if not len(running) or step + 1 == sampling.max_tokens:
            break
        logits = network.head(network.decode(cache.advance(step, running), cache, input_ids=tokens[None]))
    rows = zip(ids.tolist(), logprobs.tolist(), (ids >= 0).sum(dim=1).tolist(), strict=True)
    flat = [Completion(tuple(row[:length]), tuple(values[:length])) for row, values, length in rows]
    return [flat[start : start + sampling.completions] for start in range(0, len(flat), sampling.completions)]


def draw(logprobs: Tensor, uniform: Tensor, sampling: Sampling) -> Tensor:
    """A token for each row of [rows, vocabulary], by inverting the kept tokens' distribution at `uniform`."""
    if sampling.temperature == 0:
        return logprobs.argmax(dim=-1)
    vocabulary = logprobs.shape[1]
    top, tokens = logprobs.topk(min(sampling.top_k or vocabulary, vocabulary))
    probabilities = (top / sampling.temperature).softmax(dim=-1)
    cumulative = probabilities.cumsum(dim=-1)
    last = (cumulative < sampling.top_p).sum(dim=-1, keepdim=True).clamp(max=top.shape[1] - 1)
    chosen = torch.searchsorted(cumulative, uniform[:, None] * cumulative.gather(1, last))
    return tokens.gather(1, chosen)[:, 0]
