"""UVCOM, from a batch to its losses or its windows. Padding is masked everywhere."""

import math

import torch
from torch import Tensor, nn

from earwitness.moments.backbone import Backbone, Proposals
from earwitness.moments.batches import Batch, masked_mean
from earwitness.moments.settings import UvcomSettings
from earwitness.moments.uvcom import losses
from earwitness.moments.uvcom.decoder import Decoder, logit
from earwitness.moments.uvcom.encoder import Encoded, Encoder
from earwitness.moments.uvcom.layers import mlp, projection, sine, unit
from earwitness.products import in_tiles


class Uvcom(Backbone):
    def __init__(self, settings: UvcomSettings, audio_width: int, text_width: int) -> None:
        super().__init__()
        self.settings, self.sentence_width, width = settings, text_width, settings.width
        self.audio_input, self.text_input = projection(audio_width, settings), projection(text_width, settings)
        self.endpoint_input = projection(2, settings, normalise=False)  # A norm over two numbers would erase them.
        self.encoder, self.decoder = Encoder(settings), Decoder(settings)
        self.sentence = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        for part in (self.encoder, self.decoder, self.sentence):
            for parameter in part.parameters():
                if parameter.ndim > 1:
                    nn.init.xavier_uniform_(parameter)
        self.anchors = nn.Parameter(torch.randn(settings.moments, 2))
        self.span, self.confidence = mlp(width, width, width, 2), nn.Linear(width, 1)
        self.row_saliency, self.summary_saliency = nn.Linear(width, width), nn.Linear(width, width)
        self.audio_similarity, self.text_similarity = (
            mlp(width, settings.feed_forward, settings.feed_forward, width) for _ in range(2)
        )

    def sentences(self, batch: Batch, epoch: int) -> Tensor:
        return masked_mean(unit(batch.states), batch.real_tokens)

    def losses(self, batch: Batch, sentences: Tensor, epoch: int) -> dict[str, Tensor]:
        audio, position, rows, text, tokens = self._inputs(batch)
        negative = self._saliency(self.encoder(audio, position, rows, text[batch.negative], tokens[batch.negative]))
        encoded = self.encoder(audio, position, rows, text, tokens)
        sentence, spans, logits = self._decode(encoded, position, rows, tokens)

        windows, marking = batch.windows / batch.lengths[batch.owner, None, None], batch.real_windows
        targets = torch.stack([windows.mean(dim=-1), windows.diff()[..., 0]], dim=-1)
        first = slice(1 if self.settings.saliency_windows == "first" else None)
        salient = losses.salient_rows(batch.windows[:, first], marking[:, first], rows.shape[1])
        compared = (
            self.audio_similarity(encoded.summary),
            *in_tiles(lambda x: [self.audio_similarity(x)], encoded.local),
            self.text_similarity(sentence),
        )
        summary, local, sentence = (unit(x.float()) for x in compared)
        has_negative = rows & (batch.negative >= 0)[:, None]
        saliency = self._saliency(encoded)
        with torch.autocast(rows.device.type, enabled=False):
            return losses.moment_losses(spans, logits, targets, batch.host.counts, self.settings.label_loss) | {
                "saliency": losses.saliency_loss(saliency, negative, salient, rows, has_negative),
                "similarity": losses.similarity_loss(summary, local, sentence, salient, rows),
            }

    def propose(self, batch: Batch, sentences: Tensor) -> Proposals:
        audio, position, rows, text, tokens = self._inputs(batch)
        encoded = self.encoder(audio, position, rows, text, tokens)
        _, spans, logits = self._decode(encoded, position, rows, tokens)
        windows = losses.edges(spans[-1]).clamp(0, 1) * batch.lengths[batch.owner, None, None]
        return Proposals(
            windows.round() if self.settings.snap else windows, logits[-1].sigmoid(), self._saliency(encoded)
        )

    def _inputs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """A segment is projected once, however many queries it has."""
        places = torch.arange(batch.rows.shape[1], device=batch.rows.device)
        endpoints = torch.stack([places, places + 1], dim=1) / batch.lengths[:, None, None]
        (audio,) = in_tiles(lambda x, ends: [self.audio_input(x) + self.endpoint_input(ends)], batch.rows, endpoints)
        position = sine(endpoints[..., 1].clamp(max=1), self.settings.width)
        own = (x.index_select(0, batch.owner) for x in (audio, position, batch.real_rows))
        return next(own), next(own), next(own), self.text_input(unit(batch.states)), batch.real_tokens

    def _decode(
        self, encoded: Encoded, position: Tensor, rows: Tensor, tokens: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        sentence = masked_mean(self.sentence(encoded.text), tokens)
        outputs, anchors = self.decoder(self.anchors.sigmoid(), sentence, encoded.memory, position, rows)
        return (
            sentence,
            (self.span(outputs).float() + logit(anchors)).sigmoid(),
            self.confidence(outputs)[..., 0].float(),
        )

    def _saliency(self, encoded: Encoded) -> Tensor:
        product = self.row_saliency(encoded.memory) @ self.summary_saliency(encoded.summary)[..., None]
        return product[..., 0].float() / math.sqrt(self.settings.width)
