"""Running a function on Ray Train workers that form one process group."""

import logging
import os
from collections.abc import Callable
from typing import Any

import ray.train
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.collective import broadcast_from_rank_zero

from actors.cluster import own_signals
from actors.compute import Devices
from actors.placement import plan_workers
from actors.ray_internals import trainer_class
from actors.recovery import Lost, with_restarts
from actors.rendezvous import Rendezvous, join_group
from earwitness.data import storage
from earwitness.errors import UserError
from earwitness.runs.folder import Run

FOLDER = "ray_train"


def run_on_workers(work: Callable[[str], None], workers: int, devices: Devices, run: Run) -> None:
    """Call `work(device)` on each. If one dies all start again, so `work` must resume from `run`'s checkpoints."""
    system, path = storage.locate(run.location)
    logging.getLogger("ray.train").setLevel(logging.WARNING)
    config = ray.train.RunConfig(
        name=FOLDER,
        storage_path=path,
        storage_filesystem=PyFileSystem(FSSpecHandler(system)) if storage.is_remote(run.location) else None,
        # Train's own retries would repeat a user's error, and wait without end for a lost node.
        failure_config=ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
        logging_config=ray.train.LoggingConfig(log_level="ERROR"),
    )

    def attempt() -> None:
        device, each, threads = plan_workers(workers, "worker", devices)
        trainer = trainer_class()(
            _in_worker,
            train_loop_config={"work": work, "device": device, "threads": threads, "minutes": devices.stall_minutes},
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu=device == "cuda", resources_per_worker=each
            ),
            run_config=config,
        )
        try:
            with own_signals():
                trainer.fit()
        except ray.train.TrainingFailedError as error:
            causes = getattr(error, "worker_failures", {}).values()
            if mistake := next((cause for cause in causes if isinstance(cause, UserError)), None):
                raise mistake from None
            raise Lost(f"A worker died or failed:\n{str(error).strip()}\n") from error

    with_restarts(attempt, run)


def _in_worker(config: dict[str, Any]) -> None:
    logging.getLogger().setLevel(logging.WARNING)  # Train lowers it, and libraries then log each request.
    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(min(config["threads"], os.cpu_count() or 1))
    if ranks > 1:
        rendezvous = Rendezvous() if rank == 0 else None
        address = broadcast_from_rank_zero(rendezvous and rendezvous.address)
        join_group(rank, ranks, address, config["device"], rendezvous, config["minutes"])
    config["work"](config["device"])
