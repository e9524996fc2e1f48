"""Weights & Biases and MLflow. Each gets a process that follows the run's folder, so it cannot hold up training."""

import importlib.util
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from earwitness.data.uploads import as_submitted
from earwitness.errors import require, without_secrets
from earwitness.failures import one_line
from earwitness.runs.folder import Run
from earwitness.settings import by_name, covering, unused_settings, used_values

log = logging.getLogger(__name__)

PATIENCE_SECONDS = {"FINISHED": 120.0, "FAILED": 15.0, "KILLED": 15.0}
"""How long a job waits for its trackers, by how it ended."""
QUIET = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true"}
"""Both clients would report on their own use to their makers."""


@dataclass(frozen=True)
class Tracking:
    """Where else the metrics, the settings and the sampled completions go. These may change when a run resumes."""

    to: tuple[Literal["wandb", "mlflow"], ...] = ()
    """The trackers: wandb, mlflow or both. Their own environment variables give their addresses and keys."""
    project: str = "earwitness"
    """The Weights & Biases project, or the MLflow experiment, in which the run's record starts."""

    def __post_init__(self) -> None:
        for name in self.to:
            found = importlib.util.find_spec(name)  # A mere folder of that name, as W&B leaves, has no origin.
            require(found and found.origin, f"--tracking.to {name} needs its client: `uv sync --extra {name}`")

    def unused(self) -> dict[str, str]:
        return {} if self.to else {"tracking.project": "without --tracking.to"}


@contextmanager
def tracked(run: Run, settings: Any) -> Iterator[None]:
    """Keep the records of `settings.tracking` up with the run's checkpoints for the length of the block."""
    followers, ending = dict[str, subprocess.Popen[bytes]](), "FAILED"
    try:
        for name in dict.fromkeys(settings.tracking.to):
            try:
                followers[name] = _start(name)
                _tell(followers[name], [run.location, settings.tracking.project, public_config(settings)])
            except OSError as error:
                log.warning("Going on without %s (%s).", name, one_line(error))
        yield
        ending = "FINISHED"
    except KeyboardInterrupt:
        ending = "KILLED"
        raise
    finally:
        _end(followers, ending)


def public_config(settings: Any) -> dict[str, Any]:
    """By dotted name, with no password or token of a URI."""

    def public(value: Any) -> Any:
        if isinstance(value, dict):
            return {public(key): public(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(public, value))
        return without_secrets(value) if isinstance(value, str) else value

    values, unused = by_name(settings, used_values(settings, as_submitted)), unused_settings(settings)
    return {name: public(value) for name, value in values.items() if not covering(name, unused)}


def _start(name: str) -> subprocess.Popen[bytes]:
    """In a session of its own, which Ctrl-C does not reach, so that it can still close the record."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__name__}.follower", name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=QUIET | dict(os.environ) | {"PYTHONPATH": path},
        start_new_session=True,
    )


def _tell(follower: subprocess.Popen[bytes], message: Any) -> None:
    assert follower.stdin
    follower.stdin.write(json.dumps(message).encode() + b"\n")
    follower.stdin.flush()


def _end(followers: dict[str, subprocess.Popen[bytes]], ending: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS[ending]
    try:
        for follower in followers.values():
            with suppress(OSError):
                _tell(follower, ending)
        for name, follower in followers.items():
            with suppress(subprocess.TimeoutExpired):
                follower.communicate(timeout=max(0.1, deadline - time.monotonic()))
            if follower.poll() != 0:
                log.warning("The record in %s may lack steps. The same command sends them.", name)
    finally:
        for follower in followers.values():
            follower.kill()
            follower.wait()
