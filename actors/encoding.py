"""Encoding recordings and texts into a feature folder, as a Ray Data pass that skips what is there."""

import logging
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import ray.data
from tqdm import tqdm

from actors.compute import Devices
from actors.placement import plan_workers
from earwitness.errors import UserError
from earwitness.moments.features import FeatureFolder
from earwitness.moments.recordings import Recording

TEXTS_A_TASK = 256


class EncodeActor:
    def __init__(self, features: FeatureFolder, tasks: Any, device: str, threads: int) -> None:
        import torch

        torch.set_num_threads(min(threads, os.cpu_count() or 1))
        self.features, self.tasks, self.device = features, ray.get(tasks[0]), device

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[str]]:
        """Features go straight to the folder. Only names and problems come back, as data and not as errors."""
        results = [self._do(self.tasks[index]) for index in batch["data"]]
        return {"name": [name for name, _ in results], "problem": [problem for _, problem in results]}

    def _do(self, task: Any) -> tuple[str, str]:
        name = ""
        try:
            if isinstance(task, list):
                for text, states in zip(task, self._text(task), strict=True):
                    self.features.put_text(text, states)
            else:
                encoder, (name, recording) = self._audio, task
                rows = np.concatenate(list(encoder.rows(recording.blocks(encoder.rate))))
                own, name = name, ""
                self.features.put_audio(own, recording.stamp, rows, encoder.seconds)
        except UserError as error:
            return name, str(error)
        return "", ""

    @cached_property
    def _audio(self) -> Any:
        return self.features.encoder.audio(self.device)

    @cached_property
    def _text(self) -> Any:
        return self.features.encoder.text(self.device)


def encode(
    features: FeatureFolder, recordings: Mapping[str, Recording], texts: Iterable[str], actors: int, devices: Devices
) -> dict[str, str]:
    """Encode all of these, and give what was wrong with each recording that could not be read."""
    texts = list(texts)
    tasks: list[Any] = [texts[start : start + TEXTS_A_TASK] for start in range(0, len(texts), TEXTS_A_TASK)]
    tasks += recordings.items()
    device, each, threads = plan_workers(actors, "encoder", devices)
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    results = ray.data.from_numpy(np.array_split(np.arange(len(tasks)), min(len(tasks), 64 * actors))).map_batches(
        EncodeActor,
        fn_constructor_args=(features, [ray.put(tasks)], device, threads),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=each["CPU"],
        num_gpus=each.get("GPU", 0),
    )
    problems = {}
    for row in tqdm(results.iter_rows(), "Encoding", len(tasks), unit="recording"):
        if row["problem"] and not row["name"]:  # The encoder or the folder failed, and would for all the rest.
            raise UserError(row["problem"])
        if row["problem"]:
            problems[row["name"]] = row["problem"]
    return problems
