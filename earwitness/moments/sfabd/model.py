"""SFABD, from a batch to its losses or its windows. The map never sees a query, so it is made once for all."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.moments.backbone import Backbone, Proposals
from earwitness.moments.batches import Batch, overlap
from earwitness.moments.settings import SfabdSettings
from earwitness.moments.sfabd import losses
from earwitness.moments.sfabd.augmentation import draw_paste
from earwitness.moments.sfabd.encoders import MaskedConvNet, MaskedResNet
from earwitness.moments.sfabd.proposal_map import ProposalMap, aggregation
from earwitness.moments.sfabd.text import QueryEncoder
from earwitness.transfer import to_device

LOGIT_SCALE, PROPOSED = 10, 10


def combined_score(cosines: Tensor) -> Tensor:
    """From [spaces, ...]: the IoU space's cosines and, if there are two, the contrastive space's."""
    score = (LOGIT_SCALE * cosines[0]).sigmoid()
    return score * ((1 + cosines[1]) / 2).clamp(min=0).sqrt() if len(cosines) == 2 else score


def suppress(scores: Tensor, cells: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """NMS for all queries at once. An IoU of exactly 0.5 drops, decided on whole cells. Spare places score -1."""
    kept = []
    for _ in range(count):
        best = scores.max(dim=1)
        shared, union, _ = overlap(cells[best.indices, None], cells)
        scores = scores.masked_fill(2 * shared >= union, -1)
        kept.append(best)
    return cells[torch.stack([best.indices for best in kept], dim=1)], torch.stack(
        [best.values for best in kept], dim=1
    )


class Sfabd(Backbone):
    def __init__(self, settings: SfabdSettings, audio_width: int, text_width: int = 0) -> None:
        super().__init__()
        self.settings, resnet, spaces = settings, settings.encoder == "resnet", range(1 + settings.dual_space)
        self.text = QueryEncoder(settings.text_model, settings.text_from_epoch)
        self.sentence_width = self.text.model.config.hidden_size
        self.clip_input = nn.Linear(audio_width, settings.width)
        self.map = ProposalMap(settings.clips, settings.diagonals)
        self.encoder = (MaskedResNet if resnet else MaskedConvNet)(settings, self.map.valid)
        heads = [nn.Linear(settings.width, settings.joint_width, bias=not resnet) for _ in spaces]
        for head in heads if resnet else ():
            nn.init.kaiming_normal_(head.weight, mode="fan_out", nonlinearity="relu")
        self.proposal_heads = nn.ModuleList(heads)
        self.query_heads = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(self.sentence_width), nn.Linear(self.sentence_width, settings.joint_width))
            for _ in spaces
        )

    def sentences(self, batch: Batch, epoch: int) -> Tensor:
        return self.text(batch.texts, epoch)

    def own_rates(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.text.parameters(), self.settings.text_learning_rate)

    def unsaved(self) -> set[str]:
        return set(self.text.state_dict(prefix="text.")) if self.settings.text_from_epoch is None else set()

    def losses(self, batch: Batch, sentences: Tensor, epoch: int) -> dict[str, Tensor]:
        rows, lengths, copy_of, targets, query_of = self._augmented(batch)
        proposals, queries = self._proposals(rows, lengths), self._spaces(self.query_heads, sentences)
        with torch.autocast(rows.device.type, enabled=False):
            return self._losses(proposals, queries, batch, copy_of, targets, query_of, epoch)

    def propose(self, batch: Batch, sentences: Tensor) -> Proposals:
        proposals, queries = self._proposals(batch.rows, batch.lengths), self._spaces(self.query_heads, sentences)
        scores = combined_score(_own_cosines(proposals, queries, batch.owner))
        cells, best = suppress(scores, self.map.cells, PROPOSED)
        lengths, clips = batch.lengths[batch.owner, None], self.settings.clips
        clip_of_row = ((torch.arange(batch.rows.shape[1], device=lengths.device) + 0.5) * clips / lengths).long()
        single_clips = scores[:, self.map.cells.diff()[:, 0] == 1]
        return Proposals(
            cells * lengths[..., None] / clips, best, single_clips.gather(1, clip_of_row.clamp(max=clips - 1))
        )

    def _losses(
        self,
        proposals: Tensor,
        queries: Tensor,
        batch: Batch,
        copy_of: Tensor,
        targets: Tensor,
        query_of: Tensor,
        epoch: int,
    ) -> dict[str, Tensor]:
        settings, segments, everyone = (
            self.settings,
            len(batch.rows),
            torch.arange(queries.shape[1], device=targets.device),
        )
        shared, union, _ = overlap(targets[:, None] * settings.clips, self.map.cells)
        each, owns = shared / union, query_of[:, None] == everyone
        overlaps = each.new_zeros(len(everyone), each.shape[1]).scatter_reduce(
            0, query_of[:, None].expand_as(each), each, "amax"
        )
        positive = each.argmax(dim=1)
        moments = proposals[-1].flatten(0, 1).index_select(0, copy_of[query_of] * each.shape[1] + positive)

        # The bank holds the segments as they are. A target too short to overlap well is still no negative.
        bank = proposals[-1, :segments].flatten(0, 1)
        negatives = torch.ones(len(everyone), segments, each.shape[1], dtype=torch.bool, device=each.device)
        negatives[everyone, batch.owner] = overlaps <= 0.5
        # A Python False would be copied to a GPU, which waits.
        negatives[query_of, batch.owner[query_of], positive] = negatives.new_zeros(())
        to_bank = queries[-1] @ bank.T
        doubtful = losses.false_negatives(
            moments @ queries[-1].T, owns, to_bank, negatives.flatten(1), settings.sbd_slope
        )
        kept, negatives = ~doubtful.view_as(negatives)[everyone, batch.owner], negatives.flatten(1) & ~doubtful

        logits = LOGIT_SCALE * _own_cosines(proposals[:1], queries[:1], copy_of)[0]
        fade = 0.01 if epoch > (settings.contrastive_until_epoch or epoch) else 1
        return {
            "iou": losses.iou_loss(logits, overlaps, kept),
            "inter": fade * settings.inter_weight * losses.inter_loss(moments, queries[-1], owns, to_bank, negatives),
            "intra": fade
            * settings.intra_weight
            * losses.intra_loss(moments, query_of, bank, negatives, settings.intra_margin),
        }

    def _augmented(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The segments and one more copy for each query that SFA changes, each query's copy, and all targets."""
        rng = np.random.default_rng(int(torch.randint(1 << 62, ())))
        host, targets, query_of = batch.host, [], []
        copies, lengths, copy_of = [batch.rows], host.lengths.tolist(), host.owner.tolist()
        shares = (host.windows / host.lengths[host.owner, None, None].astype(np.float32)).tolist()
        for query, count in enumerate(host.counts):
            own, owner = [(start, end) for start, end in shares[query][:count]], copy_of[query]
            if rng.random() < self.settings.augment and (
                paste := draw_paste(own, lengths[owner], self.settings.halve, rng)
            ):
                copies.append(paste.applied(batch.rows[owner])[None])
                copy_of[query] = len(lengths)
                lengths.append(lengths[owner])
                own.append(paste.window)
            targets += own
            query_of += [query] * len(own)
        indices = (
            to_device(torch.tensor(values), batch.rows.device) for values in (lengths, copy_of, targets, query_of)
        )
        return torch.cat(copies), next(indices), next(indices), next(indices), next(indices)

    def _proposals(self, rows: Tensor, lengths: Tensor) -> Tensor:
        """[spaces, segments, P, d]"""
        halves = self.clip_input(aggregation(lengths, 2 * self.settings.clips, rows.shape[1]) @ rows).relu()
        grid = self.map(halves.unflatten(1, (-1, 2)).mean(dim=2))
        return self._spaces(self.proposal_heads, self.map.gather(self.encoder(grid)))

    @staticmethod
    def _spaces(heads: nn.ModuleList, x: Tensor) -> Tensor:
        return functional.normalize(torch.stack([head(x) for head in heads]).float(), dim=-1)


def _own_cosines(proposals: Tensor, queries: Tensor, owner: Tensor) -> Tensor:
    """[spaces, S, P] of each query with its own map. Rendezvous all maps is cheaper than copying one for each query."""
    cosines = torch.einsum("zbpd,zsd->zsbp", proposals, queries)
    return cosines[:, torch.arange(len(owner), device=owner.device), owner]
