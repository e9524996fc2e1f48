"""Joining the cluster that a job was submitted to, or starting one that stays on this machine."""

import atexit
import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from actors.process import OPENMP, OWN_PROCESS, environment, unless_set
from actors.ray_internals import keep_on_loopback
from earwitness.errors import UserError, require

_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this is what keeps Ray's ports on loopback.
    "GLOO_SOCKET_IFNAME": _INTERFACE,
    "NCCL_SOCKET_IFNAME": _INTERFACE,
    "VLLM_HOST_IP": "127.0.0.1",
}
NICENESS = {"RAY_worker_niceness": "0"}  # At Ray's 15, any other program starves them.
_TOKEN = secrets.token_hex(32)


@contextmanager
def connect(**embedded: Any) -> Iterator[None]:
    """Be on a cluster for the length of the block. `embedded` goes to `ray.init` if we start our own."""
    if ray.is_initialized():
        yield
        return
    try:
        with own_signals():
            if address := os.environ.get("RAY_ADDRESS"):
                _join(address)
            else:
                _start(embedded)
        yield
    finally:
        ray.shutdown()


@contextmanager
def own_signals() -> Iterator[None]:
    """Ray sets handlers that exit on the spot, Train's with status 0. They last only as long as this block."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)


@contextmanager
def private_environment() -> Iterator[None]:
    """While this lasts, new Ray processes listen on loopback and ask no cloud who it is.

    Ray's dashboard process queries cloud metadata addresses at every start, even when it is switched off,
    unless `~/ray_bootstrap_config.yaml` exists. So Ray's own processes get a home that has one.
    """
    home = Path(tempfile.mkdtemp(prefix="earwitness-ray-"))
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.setdefault("RAY_AUTH_TOKEN", _TOKEN)  # Otherwise Ray would keep one under that home.
    keep_on_loopback()
    # Not on leaving this block: the dashboard may look for the file later than that.
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    with environment(LOOPBACK | unless_set(NICENESS) | unless_set(OPENMP) | {"HOME": str(home)}):
        yield


def _start(options: dict[str, Any]) -> None:
    workers = {"env_vars": OWN_PROCESS | {"HOME": str(Path.home())}}  # Their model caches are in the real one.
    no_cuda = {"num_gpus": 0} if sys.platform == "darwin" else {}  # Ray counts Apple's GPU as one.
    # Ray would start a worker in advance, which never serves ours, since they have an environment of their own.
    with private_environment(), environment({"RAY_enable_worker_prestart": "0"}):
        defaults = {"include_dashboard": False, "logging_level": logging.ERROR, "runtime_env": workers}
        ray.init(address="local", **(defaults | no_cuda | options))


def _join(address: str) -> None:
    require(
        not address.startswith("http"),
        f"RAY_ADDRESS={address} is a dashboard. Use `ray job submit`, or give the cluster's own address, or unset it.",
    )
    try:
        ray.init(logging_level=logging.ERROR, runtime_env={"env_vars": dict(OWN_PROCESS)})
    except ConnectionError as error:
        raise UserError(
            f"No cluster lets us in at RAY_ADDRESS={address}. Check that it runs and that RAY_AUTH_TOKEN or "
            "~/.ray/auth_token holds its token, or unset the variable."
        ) from error
