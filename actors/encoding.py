"""Encoding recordings and texts into a feature folder, as a Ray Data pass that skips what is there."""

import logging
import math
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import ray.data
from ray.data.exceptions import ExecutionTimeoutError
from tqdm import tqdm

from actors.compute import Devices
from actors.placement import plan_workers
from actors.recovery import Lost
from earwitness.data import digests, storage
from earwitness.errors import UserError, require
from earwitness.moments.features import MANIFEST, FeatureFolder
from earwitness.moments.recordings import Recording

TEXTS_A_TASK = 256
MOST_TASKS_A_BLOCK = 32


class EncodeActor:
    def __init__(self, features: FeatureFolder, tasks: Any, device: str, threads: int) -> None:
        import torch

        torch.set_num_threads(min(threads, os.cpu_count() or 1))
        self.features, self.tasks, self.device = features, ray.get(tasks[0]), device

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[str]]:
        """Features go straight to the folder. Problems come back as data, since Ray Data logs errors at length."""
        names, problems = [], []
        try:
            require(
                storage.exists(f"{self.features.folder}/{MANIFEST}"),
                f"An encoder's node cannot see {self.features.folder}. Give a shared folder or a URI.",
            )
            for task in (self.tasks[index] for index in batch["data"]):
                name, problem = self._put_texts(task) if isinstance(task, list) else self._put_audio(*task)
                names.append(name)
                problems.append(problem)
        except UserError as error:  # The encoder or the folder failed, and would for all the rest.
            return {"fatal": [str(error)], "name": [""], "problem": [""]}
        return {"fatal": [""] * len(names), "name": names, "problem": problems}

    def _put_texts(self, texts: list[str]) -> tuple[str, str]:
        for text, states in zip(texts, self._text(texts), strict=True):
            self.features.put_text(text, states)
        return "", ""

    def _put_audio(self, digest: str, recording: Recording) -> tuple[str, str]:
        encoder = self._audio
        try:
            rows = np.concatenate(list(encoder.rows(recording.blocks(encoder.rate))))
            require(
                digests.of_file(recording.stored) == digest,
                f"{recording.name} has changed since it was checked, or is another file on this node. Run again.",
            )
        except UserError as error:
            return digest, str(error)
        self.features.put_audio(digest, rows, encoder.seconds)
        return digest, ""

    @cached_property
    def _audio(self) -> Any:
        return self.features.encoder.audio(self.device)

    @cached_property
    def _text(self) -> Any:
        return self.features.encoder.text(self.device)


def encode(
    features: FeatureFolder, recordings: Mapping[str, Recording], texts: Iterable[str], actors: int, devices: Devices
) -> dict[str, str]:
    """Encode all of these, and give what was wrong with each recording that could not be read. Both go by digest."""
    texts = list(texts)
    tasks: list[Any] = [texts[start : start + TEXTS_A_TASK] for start in range(0, len(texts), TEXTS_A_TASK)]
    tasks += recordings.items()
    device, each, threads = plan_workers(actors, "encoder", devices)
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    # Ray Data waits for a lost node, and restarts an encoder that always crashes, until this time is up.
    context.execution_no_progress_timeout_s = 60 * devices.stall_minutes
    blocks = min(len(tasks), max(64 * actors, math.ceil(len(tasks) / MOST_TASKS_A_BLOCK)))
    results = ray.data.from_numpy(np.array_split(np.arange(len(tasks)), blocks)).map_batches(
        EncodeActor,
        fn_constructor_args=(features, [ray.put(tasks)], device, threads),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=each["CPU"],
        num_gpus=each.get("GPU", 0),
    )
    problems = {}
    try:
        for row in tqdm(results.iter_rows(), "Encoding", len(tasks), unit="recording"):
            require(not row["fatal"], row["fatal"])
            if row["problem"]:
                problems[row["name"]] = row["problem"]
    except ExecutionTimeoutError:
        minutes = devices.stall_minutes
        raise Lost(f"No encoder answered in {minutes:g} minutes, the limit in --compute.stall_minutes.") from None
    return problems
