"""The retrieval loop. Every rank runs it, and rank 0 keeps the records."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from earwitness.data import storage
from earwitness.moments import retriever as stored
from earwitness.moments.annotations import Query
from earwitness.moments.batches import Batch
from earwitness.moments.dataset import Item, Loader
from earwitness.moments.features import Features
from earwitness.moments.predictions import RAW, Prediction, raw_lines
from earwitness.moments.refinement import refine
from earwitness.moments.retriever import Retriever, RetrieverConfig, read_weights
from earwitness.moments.scoring import retrieval_metrics
from earwitness.runs.checkpoints import latest_checkpoint, read_metadata, save_checkpoint
from earwitness.runs.folder import Run
from earwitness.runs.metrics import Listener, Metrics
from earwitness.schedule import batch_indices, cosine_rate, derive_seed
from trainers.moments.learner import RetrievalLearner
from trainers.moments.settings import RetrievalSettings
from trainers.sharding import shard

BEST, LATEST = "model", "latest_model"


@dataclass(frozen=True)
class Task:
    settings: RetrievalSettings
    config: RetrieverConfig
    features: Features
    items: Sequence[Item]
    loader: Loader
    dev: Sequence[Query]
    mean: np.ndarray
    std: np.ndarray

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(len(self.items) / self.settings.batch)

    def new_retriever(self) -> Retriever:
        torch.manual_seed(self.settings.seed)
        retriever = Retriever(self.config)
        if self.settings.init:  # It keeps its own mean and std, which its weights are used to.
            retriever.load_weights(
                read_weights(self.settings.init), self.settings.init, ("evidence.", "backbone.text.")
            )
        elif self.settings.standardise:
            retriever.mean.copy_(torch.tensor(self.mean))
            retriever.spread.copy_(torch.tensor(self.std))
        return retriever

    def rate_share(self, step: int, epoch: int) -> float:
        if self.settings.milestones is not None:
            return 0.1 ** sum(epoch > milestone for milestone in self.settings.milestones)
        return cosine_rate(step, self.settings.epochs * self.steps_an_epoch, 1, self.settings.optimizer.warmup_share)


@dataclass(frozen=True)
class Shards(Dataset[Batch]):
    """One rank's share of each step. It depends only on the step's number."""

    task: Task
    rank: int
    ranks: int

    def __getitem__(self, step: int) -> Batch:
        settings, items = self.task.settings, self.task.items
        drawn = [items[index] for index in batch_indices(step, settings.batch, len(items), settings.seed)]
        own = shard(drawn, self.ranks, lambda item: item.rows)[self.rank]
        return self.task.loader.batch(own, np.random.default_rng([settings.seed, step, self.rank]))


def train_retriever(task: Task, device: str, watcher: Listener | None = None, until: int | None = None) -> None:
    """With `until`, pause after that epoch. Rank 0 gives `watcher` each epoch's metrics."""
    settings, out = task.settings, storage.absolute(task.settings.out)
    learner = RetrievalLearner(task.new_retriever(), settings.optimizer, device)
    with tempfile.TemporaryDirectory() as scratch:
        run, done = Run(out, Path(scratch if storage.is_remote(out) else out)), 0
        if checkpoint := latest_checkpoint(run):
            learner.restore(checkpoint)
            done = checkpoint.step
        metrics = Metrics(run, done, watcher) if learner.rank == 0 else None
        last = min(until or settings.epochs, settings.epochs)
        steps = range(done * task.steps_an_epoch + 1, last * task.steps_an_epoch + 1)
        shards, on_gpu = Shards(task, learner.rank, learner.ranks), device == "cuda"
        batches = DataLoader(shards, None, sampler=steps, num_workers=2 * on_gpu, pin_memory=on_gpu)
        numbered = zip(steps, batches, strict=True)
        for epoch in (bar := tqdm(range(done + 1, last + 1), "Training", unit="epoch", disable=not metrics)):
            started, sums = time.perf_counter(), torch.zeros((), device=device)
            for _ in range(task.steps_an_epoch):
                step, batch = next(numbered)
                torch.manual_seed(derive_seed(settings.seed, step, learner.rank))
                sums = sums + learner.step(batch, epoch, task.rate_share(step, epoch))
            predictions = learner.predict(task.features, task.dev)
            if metrics:
                means = zip(learner.names, (sums / task.steps_an_epoch).tolist(), strict=True)
                dev = _keep_if_best(run, task, learner.retriever, predictions, epoch) if task.dev else {}
                metrics.log(
                    epoch,
                    {f"train/{name}": mean for name, mean in means}
                    | dev
                    | {"time/epoch": time.perf_counter() - started},
                )
                metrics.sync()
                save_checkpoint(run, learner.checkpoint(epoch), settings.keep_checkpoints)
                bar.set_postfix({name: dev[name] for name in ("dev/R1@0.7", "dev/mAP") if dev}, refresh=False)
        if metrics:
            metrics.close()
            learner.retriever.save(run.path(LATEST if task.dev else BEST))


def best_notes(run: Run) -> dict[str, str]:
    return read_metadata(run.read(f"{BEST}/{stored.WEIGHTS}")) if run.has(f"{BEST}/{stored.CONFIG}") else {}


def _keep_if_best(
    run: Run, task: Task, retriever: Retriever, raw: dict[str, Prediction], epoch: int
) -> dict[str, float]:
    scored = retrieval_metrics(task.dev, refine(raw, task.config.refinement))
    score = sum(scored[name] for name in task.settings.best_by)
    if score > float(best_notes(run).get("merit", "-inf")):
        run.write(RAW, raw_lines(task.dev, raw))
        retriever.save(run.path(BEST), epoch=str(epoch), merit=str(score))  # "merit" is the stored name.
    return {f"dev/{name}": value for name, value in scored.items()}
