"""All that we use of Ray's private parts. It has no public way to either.

tests/test_upstream.py fails if they change, and pyproject.toml allows only the version that it passes on.
"""

from typing import Any

from ray._private import ray_constants


def keep_on_loopback() -> None:
    """The same as RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, which this process read when it imported Ray."""
    ray_constants.ENABLE_RAY_CLUSTER = False


def trainer_class() -> Any:
    """A trainer that leaves the process group to us, since TorchTrainer's listens on every interface."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            """The placement-group cleaner outlives the job if there is no dashboard, or if it finds another cluster.

            It is for a controller that dies while the job goes on, and ours end together.
            """
            callbacks = super()._create_default_callbacks()
            return [each for each in callbacks if type(each).__name__ != "PlacementGroupCleanerCallback"]

    return Trainer
