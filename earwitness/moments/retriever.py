"""A whole retrieval model, and its folder: a backbone, the row scorer, and all that it must remember."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.data import storage
from earwitness.errors import UserError, require
from earwitness.moments.backbone import Backbone
from earwitness.moments.batches import Batch
from earwitness.moments.encoders import Encoder
from earwitness.moments.refinement import Refinement
from earwitness.moments.row_scorer import RowScorer, rank_windows
from earwitness.moments.settings import EvidenceSettings, SfabdSettings, UvcomSettings
from earwitness.products import quicken
from earwitness.settings import as_dict

FORMAT = 2
CONFIG, WEIGHTS = "config.json", "model.safetensors"
WINDOWS = 10
KINDS = {"uvcom": UvcomSettings, "sfabd": SfabdSettings}


@dataclass(frozen=True)
class RetrieverConfig:
    backbone: UvcomSettings | SfabdSettings
    evidence: EvidenceSettings
    refinement: Refinement
    encoder: Encoder
    audio_width: int
    text_width: int
    """0 for a backbone that reads text itself."""
    span_rows: int | None
    """The most rows that it saw at once, and so the length of a search's spans. None never cuts."""
    text_digest: str | None = None
    """A digest of the text model that the backbone loads itself. Format 1 has none."""

    @property
    def kind(self) -> str:
        return next(name for name, kind in KINDS.items() if isinstance(self.backbone, kind))


class Retriever(nn.Module):
    mean: Tensor
    spread: Tensor
    """The features' std. This name and `evidence`, the row scorer, are those of the stored tensors."""

    def __init__(self, config: RetrieverConfig) -> None:
        super().__init__()
        self.config, self.backbone = config, _backbone(config)
        sizes = config.evidence.width, config.audio_width, self.backbone.sentence_width
        self.evidence = RowScorer(*sizes) if config.evidence.width else None
        self.register_buffer("mean", torch.zeros(config.audio_width))
        self.register_buffer("spread", torch.ones(config.audio_width))
        quicken(self)

    def forward(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        """The terms of the loss."""
        batch = self._prepared(batch)
        with torch.autocast("cuda", torch.bfloat16, enabled=self.mean.is_cuda):
            sentences = self.backbone.sentences(batch, epoch)
            terms = self.backbone.losses(batch, sentences, epoch)
            return terms | ({"evidence": self.evidence.loss(batch, sentences)} if self.evidence else {})

    @torch.no_grad()
    def predict(self, batch: Batch, row_seconds: list[float]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each query, [windows, 3] in rows with the best first, and its [rows] of saliency."""
        batch = self._prepared(batch)
        sentences = self.backbone.sentences(batch, epoch=0)
        proposals = self.backbone.propose(batch, sentences)
        proposed = torch.cat([proposals.windows, proposals.scores[..., None]], dim=-1).double().cpu().numpy()
        saliency = (self.evidence(batch, sentences)[1] if self.evidence else proposals.saliency).cpu().numpy()
        found = []
        for own, rows, owner in zip(proposed, saliency, batch.host.owner, strict=True):
            own, rows = own[(own[:, 2] >= 0) & (own[:, 1] > own[:, 0])], rows[: batch.host.lengths[owner]]
            if self.evidence:
                own = rank_windows(own, rows, row_seconds[owner], self.config.evidence.model_share, WINDOWS)
                rows = 1 / (1 + np.exp(-rows.clip(-30, 30)))
            found.append((own[np.argsort(-own[:, 2], kind="stable")[:WINDOWS]], rows))
        return found

    def rates(self, main: float) -> dict[nn.Parameter, float]:
        """Each trained parameter's peak learning rate."""
        own = self.backbone.own_rates()
        own |= dict.fromkeys(self.evidence.parameters() if self.evidence else (), self.config.evidence.learning_rate)
        return {parameter: own.get(parameter, main) for parameter in self.parameters() if parameter.requires_grad}

    def weights(self) -> dict[str, Tensor]:
        unsaved = {f"backbone.{name}" for name in self.backbone.unsaved()}
        return {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items() if name not in unsaved}

    def load_weights(self, weights: dict[str, Tensor], source: str, optional: tuple[str, ...] = ()) -> None:
        """Every weight must be there with its shape, except those whose names start as in `optional`."""
        wanted, given = (
            {(name, t.shape) for name, t in x.items() if not name.startswith(optional)}
            for x in (self.weights(), weights)
        )
        if odd := wanted ^ given:
            raise UserError(
                f"{source} has another shape of model: {min(odd)[0]} differs. Use the settings that made it."
            )
        own = self.state_dict()
        self.load_state_dict(
            {name: t for name, t in weights.items() if name in own and t.shape == own[name].shape}, strict=False
        )

    def save(self, folder: str, **notes: str) -> None:
        stored = {"format": FORMAT, "kind": self.config.kind, **as_dict(self.config)}
        storage.write_bytes(f"{folder}/{WEIGHTS}", safetensors.torch.save(self.weights(), notes))
        storage.write_bytes(f"{folder}/{CONFIG}", json.dumps(stored, indent=2).encode())

    @classmethod
    def load(cls, folder: str, device: str = "cpu") -> "Retriever":
        retriever = cls(read_config(folder))
        retriever.load_weights(read_weights(folder), folder)
        return retriever.to(device).eval()

    def _prepared(self, batch: Batch) -> Batch:
        batch = batch.to(self.mean.device)
        width, wanted = batch.rows.shape[2], len(self.mean)
        require(width == wanted, f"These features have {width} columns, and the model takes {wanted}. Give its own.")
        rows = (batch.rows - self.mean).div_(self.spread).mul_(batch.real_rows[..., None])
        return replace(batch, rows=functional.normalize(rows, dim=-1, eps=1e-5, out=rows))


def read_config(folder: str) -> RetrieverConfig:
    content = storage.read_bytes(storage.join(folder, CONFIG))
    try:
        config: Any = json.loads(content)
        require(config.pop("format") <= FORMAT, f"A newer Earwitness wrote {folder}. Upgrade this one.")
        parts = {
            "backbone": KINDS[config.pop("kind")],
            "evidence": EvidenceSettings,
            "refinement": Refinement,
            "encoder": Encoder,
        }
        return RetrieverConfig(**config | {name: kind(**config[name]) for name, kind in parts.items()})
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder} is no retrieval model. Give the model/ of uvcom_train or sfabd_train.") from error


def fingerprint(folder: str) -> str:
    return storage.digest(storage.join(folder, WEIGHTS))


def read_weights(folder: str) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(storage.read_bytes(storage.join(folder, WEIGHTS)))
    except safetensors.SafetensorError as error:
        raise UserError(f"The weights in {folder} are damaged ({error}). Copy them again.") from error


def _backbone(config: RetrieverConfig) -> Backbone:
    if isinstance(config.backbone, UvcomSettings):
        from earwitness.moments.uvcom.model import Uvcom

        return Uvcom(config.backbone, config.audio_width, config.text_width)
    from earwitness.moments.sfabd.model import Sfabd

    return Sfabd(config.backbone, config.audio_width)
