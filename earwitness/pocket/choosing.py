"""Stage two: the language model learns to give the letter of the choice that it heard.

From the letter alone, a model this small never finds the three moves that this takes, so each has a
loss of its own. The first layer gathers what was heard at the answer's position, and each letter
at its choice. The second layer then looks from the answer's position to the right choice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence

from earwitness.data.audio import Clip
from earwitness.models.attention import TreeAttention
from earwitness.models.families.moss_audio.network import MossNetwork
from earwitness.models.family import Family
from earwitness.models.network import Batch
from earwitness.qa.prompts import PromptSettings, letter_ids, make_prompt
from earwitness.qa.questions import LETTERS, Question

CLIPS, ORDERS = 16, 2


class Trace:
    """A forward pass, with the insides that the extra losses need. All are [tokens, ...]."""

    def __init__(self, network: MossNetwork, batch: Batch) -> None:
        tree = TreeAttention(batch.packed, network.device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            if layer == 1:
                self.queries, self.keys = query[0, 0] * scale, key[0, 0]
            return tree(layer, query, key, value, scale)

        def keep(layer: Any, inputs: Any, output: Tensor) -> None:
            self.first_layer = output[0]

        with network.decoder.layers[0].register_forward_hook(keep):
            self.hidden = network(batch, attend)


def choosing_losses(
    network: MossNetwork,
    family: Family,
    questions: Sequence[Question],
    encoded: dict[Clip, Tensor],
    settings: PromptSettings,
    rng: np.random.Generator,
) -> Iterator[tuple[Tensor, float]]:
    """Endless batches, each as its loss and its accuracy on a scale from chance (0) to perfect (1)."""
    letters = torch.tensor(letter_ids(family))
    labels = torch.tensor([family.encode(f"\n{letter}.")[-1] for letter in LETTERS])
    directions = normalize(network.decoder.embed_tokens.weight.detach())
    while True:
        drawn = [questions[index] for index in rng.integers(len(questions), size=CLIPS)]
        views = [q.reordered(rng.permutation(len(q.choices)).tolist()) for q in drawn for _ in range(ORDERS)]
        gold = torch.tensor([min(view.gold) for view in views])
        prompts = [
            make_prompt(family, view, replace(settings, thinking=rng.random() < 0.8)).followed_by([letter])
            for view, letter in zip(views, letters[gold].tolist(), strict=True)
        ]
        batch = network.batch_encoded(prompts, {question.clip: encoded[question.clip] for question in drawn})
        trace, ids = Trace(network, batch), torch.from_numpy(batch.packed.ids)
        asked, answered = (torch.tensor([path[place] for path in batch.packed.paths]) for place in (-2, -1))
        paths = [torch.from_numpy(path) for path in batch.packed.paths]
        choices = pad_sequence([path[1:][torch.isin(ids[path[:-1]], labels)] for path in paths], True, -1)
        offered = choices >= 0  # [views, most choices]
        places = torch.arange(len(ids))
        visible = (places <= asked[:, None]) & (asked[:, None] < torch.from_numpy(batch.packed.ends))

        logits = network.head(trace.hidden[asked])
        similarity = (directions[ids[choices]] @ trace.first_layer[asked][..., None])[..., 0]
        looked = trace.queries[asked] @ trace.keys.T
        losses = (
            cross_entropy(logits, letters[gold]),
            cross_entropy(network.head(trace.hidden[answered]), torch.full_like(gold, family.stop_ids[0])),
            cross_entropy(similarity.masked_fill(~offered, -torch.inf), gold),
            cross_entropy(trace.first_layer[choices[offered]] @ directions[letters].T, offered.nonzero()[:, 1]),
            cross_entropy(looked.masked_fill(~visible, -torch.inf), choices.gather(1, gold[:, None])[:, 0]),
        )
        accuracy, chance = (logits.argmax(dim=1) == letters[gold]).float().mean(), (1 / offered.sum(dim=1)).mean()
        yield torch.stack(losses).sum(), float((accuracy - chance) / (1 - chance))
