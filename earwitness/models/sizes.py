"""What a model's parts take in memory, worked out from its config alone. This imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Sizes:
    """Widths are counted in numbers, and the methods give bytes."""

    layers: int
    hidden: int
    queries: int
    """All query heads together."""
    keys: int
    """All key heads together."""
    feed_forward: int
    """That one token passes through, which in a mixture of experts is a few of them."""
    vocabulary: int
    parameters: int
    """Of the whole model, with its audio encoder."""
    item: int = 4
    """Bytes in each frozen number."""

    @classmethod
    def of(cls, text: Mapping[str, Any], audio_parameters: int) -> "Sizes":
        """From a transformers config of the language model."""
        hidden, heads, layers = text["hidden_size"], text["num_attention_heads"], text["num_hidden_layers"]
        head = text.get("head_dim") or hidden // heads
        queries, keys = heads * head, (text.get("num_key_value_heads") or heads) * head
        stored = used = text["intermediate_size"]
        if experts := text.get("num_experts") or text.get("num_local_experts"):
            stored, used = (count * text["moe_intermediate_size"] for count in (experts, text["num_experts_per_tok"]))
        embeddings = text["vocab_size"] * hidden * (1 if text.get("tie_word_embeddings") else 2)
        parameters = layers * hidden * (2 * queries + 2 * keys + 3 * stored) + embeddings + audio_parameters
        return cls(layers, hidden, queries, keys, used, text["vocab_size"], parameters)

    @property
    def weights(self) -> int:
        return self.parameters * self.item

    def adapter(self, rank: int, targets: Sequence[str]) -> int:
        """LoRA, in float32."""
        outer = {"q_proj": self.queries, "o_proj": self.queries, "k_proj": self.keys, "v_proj": self.keys}
        return 4 * self.layers * rank * sum(self.hidden + outer.get(name, self.feed_forward) for name in targets)

    def cache(self, tokens: int) -> int:
        """Keys and values."""
        return tokens * self.layers * 2 * self.keys * self.item

    def logits(self, rows: int) -> int:
        """Log-probs and probabilities in float32, beside the logits themselves."""
        return rows * self.vocabulary * (8 + self.item)

    def layer(self, tokens: int, key_copies: float | None) -> float:
        """What one layer keeps for its backward pass.

        Tiled attention keeps `key_copies` of each key and value. None stands for a compiled layer, which keeps
        one, and works out its norms and activations again instead of keeping them.
        """
        if key_copies is None:
            return tokens * self.item * (4 * self.hidden + 3 * self.queries + 3 * self.keys + 3 * self.feed_forward)
        numbers = 4 * self.hidden + 4 * self.queries + (1 + 2 * key_copies) * self.keys + 4 * self.feed_forward
        return tokens * self.item * numbers

    def activations(self, tokens: int, key_copies: float | None, recomputed: int) -> float:
        """A recomputed layer keeps only its input. The layer that is being worked on takes twice its share."""
        layer = self.layer(tokens, key_copies)
        return (self.layers - recomputed + 2) * layer + recomputed * tokens * self.hidden * self.item

    def layers_to_recompute(self, tokens: int, key_copies: float | None, room: float) -> int:
        """The fewest with which the activations fit in `room`, or else all."""
        fitting = (count for count in range(self.layers) if self.activations(tokens, key_copies, count) <= room)
        return next(fitting, self.layers)


def encoder_parameters(audio: Mapping[str, Any]) -> int:
    """Of the layers of a Whisper-like encoder, which are nearly all of it."""
    width = audio.get("d_model", 0)
    return audio.get("encoder_layers", 0) * width * (4 * width + 2 * audio.get("encoder_ffn_dim", 0))


def attention_tile(cuda: bool) -> int:
    """Small tiles waste the least arithmetic; a GPU gains more from fewer kernel launches."""
    return 512 if cuda else 128
