"""Running a function on Ray Train workers that form one process group."""

import logging
import os
from collections.abc import Callable
from typing import Any

import ray.train
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from actors.collective import Meeting, join_group
from actors.compute import Devices
from actors.placement import plan_workers
from earwitness import storage
from earwitness.errors import UserError

FOLDER = "ray_train"
RESTARTS = 2


def run_on_workers(work: Callable[[str], None], workers: int, devices: Devices, out: str) -> None:
    """Call `work(device)` on each. If one dies all start again, so `work` must resume from its checkpoints."""
    device, each, threads = plan_workers(workers, "worker", devices)
    system, path = storage.locate(out)
    logging.getLogger("ray.train").setLevel(logging.WARNING)
    trainer = DataParallelTrainer(
        _in_worker,
        train_loop_config={"work": work, "device": device, "threads": threads},
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=device == "cuda", resources_per_worker=each
        ),
        run_config=ray.train.RunConfig(
            name=FOLDER,
            storage_path=path,
            storage_filesystem=PyFileSystem(FSSpecHandler(system)) if storage.is_remote(out) else None,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    try:
        trainer.fit()
    except ray.train.WorkerGroupError as error:
        for cause in error.worker_failures.values():
            if isinstance(cause, UserError):
                raise cause from None
        raise


def _in_worker(config: dict[str, Any]) -> None:
    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(min(config["threads"], os.cpu_count() or 1))
    if ranks > 1:
        meeting = Meeting() if rank == 0 else None
        join_group(rank, ranks, broadcast_from_rank_zero(meeting and meeting.address), config["device"], meeting)
    config["work"](config["device"])
