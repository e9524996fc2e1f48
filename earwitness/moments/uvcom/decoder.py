"""UVCOM's decoder: moment queries that move their anchors, each a centre and a width from 0 to 1."""

import torch
from torch import Tensor, nn

from earwitness.moments.batches import masked_mean
from earwitness.moments.settings import UvcomSettings
from earwitness.moments.uvcom.layers import attend, feed_forward, mlp, sine, split_heads
from earwitness.products import Dropout

GENERATOR_ROUNDS = 5


def logit(x: Tensor) -> Tensor:
    return (x.clamp(1e-3, 1) / (1 - x).clamp(1e-3, 1)).log()


class QueryGenerator(nn.Module):
    """The paper's slot attention. Its slots start equal and nothing parts them, so one vector stands for all."""

    def __init__(self, settings: UvcomSettings) -> None:
        super().__init__()
        width = settings.width
        self.input_norm, self.value, self.output_norm = (
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.LayerNorm(width),
        )
        self.update = nn.Sequential(
            nn.LayerNorm(width), mlp(width, settings.feed_forward, settings.feed_forward, width)
        )

    def forward(self, sentence: Tensor, memory: Tensor, rows: Tensor) -> Tensor:
        pooled = self.value(masked_mean(self.input_norm(memory), rows))
        for _ in range(GENERATOR_ROUNDS):
            sentence = sentence + pooled
            sentence = sentence + self.update(sentence)
        return self.output_norm(sentence)


class DecoderLayer(nn.Module):
    """A sum of two projections is written as one projection of both inputs."""

    def __init__(self, settings: UvcomSettings, first: bool) -> None:
        super().__init__()
        width, self.heads, self.first = settings.width, settings.heads, first
        self.self_query, self.self_key = nn.Linear(2 * width, width), nn.Linear(2 * width, width, bias=False)
        self.content_query = nn.Linear(2 * width if first else width, width)
        self.content_key, self.position_key = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.self_value, self.self_out, self.anchor_query, self.value, self.out = (
            nn.Linear(width, width) for _ in range(5)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.feed_forward, self.dropout = feed_forward(settings), Dropout(settings.dropout)

    def forward(
        self, x: Tensor, anchor: Tensor, scaled: Tensor, memory: Tensor, position: Tensor, rows: Tensor
    ) -> Tensor:
        def heads(*parts: Tensor) -> Tensor:
            return torch.cat([split_heads(part, self.heads) for part in parts], dim=-1)

        dropout, placed = self.dropout.p * self.training, torch.cat([x, anchor], dim=-1)
        among = attend(
            heads(self.self_query(placed)), heads(self.self_key(placed)), heads(self.self_value(x)), None, dropout
        )
        x = self.norms[0](x + self.dropout(self.self_out(among)))

        query = self.content_query(torch.cat([x, anchor], dim=-1) if self.first else x)
        key, where = self.content_key(memory), self.position_key(position)
        keys = heads(key + where if self.first else key, where)
        found = attend(heads(query, self.anchor_query(scaled)), keys, heads(self.value(memory)), rows, dropout)
        x = self.norms[1](x + self.dropout(self.out(found)))
        return self.norms[2](x + self.feed_forward(x))


class Decoder(nn.Module):
    def __init__(self, settings: UvcomSettings) -> None:
        super().__init__()
        width = settings.width
        self.generator = QueryGenerator(settings)
        self.moments = nn.Parameter(torch.empty(settings.moments, width))
        self.layers = nn.ModuleList(DecoderLayer(settings, first=n == 0) for n in range(settings.decoder_layers))
        self.place, self.reach, self.move = mlp(width, width, width), mlp(width, width, 1), mlp(width, width, width, 2)
        self.scale = mlp(width, width, width) if settings.decoder_layers > 1 else nn.Identity()
        self.norm = nn.LayerNorm(width)
        nn.init.zeros_(self.move[-1].bias)  # type: ignore[arg-type]

    def forward(
        self, anchors: Tensor, sentence: Tensor, memory: Tensor, position: Tensor, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each layer's outputs and moved anchors, as [layers, S, moments, ...]."""
        x = self.generator(sentence, memory, rows)[:, None] + self.moments
        anchors, outputs, moved = anchors.expand(len(x), -1, -1), [], []
        for layer in self.layers:
            spelled = sine(anchors, x.shape[-1] // 2).flatten(-2)
            scaled = spelled * (1 if layer.first else self.scale(x)) * self.reach(x).sigmoid() / anchors[..., 1:]
            x = layer(x, self.place(spelled), scaled, memory, position, rows)
            moved.append((self.move(x).float() + logit(anchors)).sigmoid())
            outputs.append(self.norm(x))
            anchors = moved[-1].detach()
        return torch.stack(outputs), torch.stack(moved)
