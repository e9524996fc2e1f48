"""SFABD's query encoder: the mean of DistilBERT's last layer."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from earwitness.errors import UserError
from earwitness.moments.batches import masked_mean
from earwitness.moments.encoders.base import load_text_model, tokenize
from earwitness.transfer import to_device

MOST_TOKENS = 128
ALWAYS_MASKED = "sdpa_always_masked"


def _sdpa_mask(**arguments: Any) -> Tensor:
    """transformers would first look for padding, to skip the mask if there is none. That waits for a GPU."""
    return AttentionMaskInterface()["sdpa"](**arguments | {"allow_is_bidirectional_skip": False})


AttentionInterface.register(ALWAYS_MASKED, AttentionInterface()["sdpa"])
AttentionMaskInterface.register(ALWAYS_MASKED, _sdpa_mask)


class QueryEncoder(nn.Module):
    def __init__(self, name: str, from_epoch: int | None) -> None:
        super().__init__()
        try:
            self.tokenizer, self.model = load_text_model(name)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot load {name}: {' '.join(str(error).split())[:300]} Check --sfabd.text_model."
            ) from error
        if self.model.get_correct_attn_implementation(None) == "sdpa":
            self.model.set_attn_implementation(ALWAYS_MASKED)
        self.from_epoch = from_epoch
        self.model.requires_grad_(from_epoch is not None)
        self._frozen = lru_cache(100_000)(self._read_alone)

    def forward(self, texts: Sequence[str], epoch: int) -> Tensor:
        if self.from_epoch is None:
            return torch.stack([self._frozen(text) for text in texts])
        with torch.set_grad_enabled(torch.is_grad_enabled() and epoch >= self.from_epoch):
            return self._encode(texts)

    def _read_alone(self, text: str) -> Tensor:
        """A model that never trains reads each text once. Alone, so that no batch shows in what is kept."""
        self.model.eval()
        return self._encode([text])[0].float()

    def _encode(self, texts: Sequence[str]) -> Tensor:
        inputs = tokenize(self.tokenizer, texts, MOST_TOKENS)
        ids, mask = (to_device(x, self.model.device) for x in (inputs.input_ids, inputs.attention_mask))
        return masked_mean(self.model(ids, attention_mask=mask).last_hidden_state, mask)
