"""Starting work again from its last checkpoint when a process or a node is lost."""

import logging
from collections.abc import Callable
from typing import TypeVar

import ray

from earwitness.errors import UserError
from earwitness.runs.checkpoints import checkpoint_names
from earwitness.runs.folder import Run

log = logging.getLogger(__name__)
Result = TypeVar("Result")
RESTARTS = 3


class Lost(UserError):
    """An actor died or stopped answering, so the same work may well succeed on new ones."""

    def __str__(self) -> str:
        return f"{self.args[0]} The same command goes on from what was saved."


def with_restarts(work: Callable[[], Result], run: Run) -> Result:
    """`work` starts its own actors and resumes by itself. Each new checkpoint earns it `RESTARTS` more tries.

    Any error from an actor counts, since the death of one rank reaches the others as an ordinary exception.
    """
    failures, saved = 0, checkpoint_names(run)
    while True:
        try:
            return work()
        except (Lost, ray.exceptions.RayError) as error:
            before, saved = saved, checkpoint_names(run)
            failures = failures + 1 if saved == before else 1
            if failures > RESTARTS:
                raise
            cause = error.args[0] if isinstance(error, Lost) else str(error).strip().splitlines()[-1]
            log.warning("%s\nStarting again from the last checkpoint (%d of %d).", cause, failures, RESTARTS)
