"""One rank's model and optimizer, and the steps that all ranks take together."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import distributed, nn

from earwitness.errors import require
from earwitness.moments.annotations import Query, by_recording
from earwitness.moments.batches import Batch
from earwitness.moments.features import Features
from earwitness.moments.predictions import Prediction
from earwitness.moments.retriever import Retriever
from earwitness.moments.search import search_features
from earwitness.optimizer import Optimizer
from earwitness.runs.checkpoints import Checkpoint
from trainers.moments.batch_norm import synchronise_batch_norm
from trainers.sharding import shard

STEPS_A_CHECK = 16
"""Looking at the gradients' norms waits for a GPU, so that is done for this many steps at once."""


class RetrievalLearner:
    def __init__(self, retriever: Retriever, optimizer: Optimizer, device: str) -> None:
        together = distributed.is_initialized()
        self.rank, self.ranks = (distributed.get_rank(), distributed.get_world_size()) if together else (0, 1)
        if together and device == "cuda":
            synchronise_batch_norm(retriever)
        self.retriever, self.clip_norm = retriever.to(device), optimizer.clip_norm or float("inf")
        # SFABD's text model has no gradient until its epoch comes.
        self.model = (
            nn.parallel.DistributedDataParallel(retriever, find_unused_parameters=True) if together else retriever
        )
        rates = retriever.rates(optimizer.learning_rate)
        groups = [
            {"params": [p for p in rates if rates[p] == peak], "peak": peak} for peak in sorted(set(rates.values()))
        ]
        self.adam = torch.optim.AdamW(
            groups, betas=(0.9, optimizer.beta2), weight_decay=optimizer.weight_decay, fused=True
        )
        self._unchecked_norms: list[torch.Tensor] = []

    def step(self, batch: Batch, epoch: int, rate_share: float) -> torch.Tensor:
        """Update on the mean of the ranks' gradients, and give this rank's terms and the gradient's norm."""
        self.retriever.train()
        self.adam.zero_grad()
        terms = self.model(batch, epoch)
        torch.stack(list(terms.values())).sum().backward()
        # The row scorer shares no weight with the backbone, so neither's gradient may scale the other's.
        norms = [nn.utils.clip_grad_norm_(part.parameters(), self.clip_norm) for part in self.retriever.children()]
        self._unchecked_norms.append(torch.stack(norms))
        if len(self._unchecked_norms) == STEPS_A_CHECK:
            self._check_gradients()
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * rate_share
        self.adam.step()
        self.names = [*terms, "grad_norm"]
        return torch.stack([*terms.values(), norms[0]]).detach()

    def predict(self, features: Features, queries: Sequence[Query]) -> dict[str, Prediction]:
        """Every query exactly once, however many ranks there are."""
        self._check_gradients()
        self.retriever.eval()
        for buffer in self.retriever.buffers() if self.ranks > 1 else ():
            if buffer.is_floating_point():
                distributed.broadcast(buffer, 0)  # On CPUs each rank has its own batch statistics.
        own = search_features(self.retriever, features, shard(by_recording(queries), self.ranks, len)[self.rank])
        everyone: list[Any] = [own] * self.ranks
        if self.ranks > 1:
            distributed.all_gather_object(everyone, own)
        return {key: prediction for part in everyone for key, prediction in part.items()}

    def checkpoint(self, epoch: int) -> Checkpoint:
        self._check_gradients()
        tensors = {f"weight/{name}": weight for name, weight in self.retriever.weights().items()}
        for name, parameter in self.retriever.named_parameters():
            tensors |= {f"{kind}/{name}": value for kind, value in self.adam.state.get(parameter, {}).items()}
        return Checkpoint(epoch, {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()})

    def restore(self, checkpoint: Checkpoint) -> None:
        weights = {name: torch.tensor(array) for name, array in checkpoint.part("weight").items()}
        self.retriever.load_weights(weights, "The checkpoint")
        for name, parameter in self.retriever.named_parameters():
            if f"step/{name}" in checkpoint.tensors:
                stored = {kind: checkpoint.tensors[f"{kind}/{name}"] for kind in ("step", "exp_avg", "exp_avg_sq")}
                self.adam.state[parameter] = {
                    kind: torch.tensor(x, device=parameter.device) for kind, x in stored.items()
                }

    def _check_gradients(self) -> None:
        """It comes before anything is made of the weights, so a bad update reaches no record and no checkpoint."""
        if self._unchecked_norms:
            finite = torch.cat(self._unchecked_norms).isfinite().all()
            require(finite, "The gradient is not finite. Lower the learning rate.")
            self._unchecked_norms.clear()
