"""The one actor class, and the one pool of it. Engines, learners and analyzers are plain objects inside."""

import math
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

import ray

from actors.compute import Slot
from actors.placement import Reservation
from actors.process import OWN_PROCESS
from actors.recovery import Lost
from earwitness.errors import UserError

Result = TypeVar("Result")
Call = Callable[..., Any] | str
"""A function of the object inside, or the name of its method, which spares the driver the object's imports."""
BATCHES_AHEAD = 3
CALLS_AT_ONCE = 64
"""For a concurrent actor. It is far more than a job sends, so that no call queues behind another."""
LOOK_EVERY_SECONDS = 5


class Worker:
    def __init__(self, name: str, build: Callable[[], Any], threads: int) -> None:
        self.name, self.build, self.threads = name, build, threads
        self.inside: Any = None
        self._building = threading.Lock()

    def call(self, function: Call, *args: Any) -> Any:
        # Built here and not in __init__, where Ray would report any error as the actor's death.
        with self._building:
            if self.inside is None:
                _use_threads(self.threads)
                self.inside = self.build()
        return _invoke(self.inside, function, *args)

    def __repr__(self) -> str:
        return self.name


class Pool:
    """Actors that run `function(the object inside, *args)`.

    With `restarts`, Ray redoes a dead one's work. If `concurrent`, each call has a thread, and they have no order.
    """

    def __init__(
        self,
        role: str,
        builds: Sequence[Callable[[], Any]],
        reservation: Reservation,
        slots: Sequence[Slot],
        restarts: int = 0,
        python: str | None = None,
        concurrent: bool = False,
    ) -> None:
        self.role, self.reservation, self.concurrent = role, reservation, concurrent
        self._gate = _Gate()
        kind = ray.remote(type(role.title().replace("_", ""), (Worker,), {}))  # The dashboard lists actors by class.
        options = {"max_restarts": restarts, "max_task_retries": restarts}
        options |= {"max_concurrency": CALLS_AT_ONCE} if concurrent else {}
        environment = {"runtime_env": {"env_vars": dict(OWN_PROCESS)} | ({"py_executable": python} if python else {})}
        self.workers = [
            kind.options(
                name=f"{role}-{rank}-{uuid.uuid4().hex[:6]}", **reservation.options(slot), **options, **environment
            ).remote(f"{role}-{rank}", build, slot.threads)
            for rank, (build, slot) in enumerate(zip(builds, slots, strict=True))
        ]

    def __len__(self) -> int:
        return len(self.workers)

    def submit(self, rank: int, function: Call, *args: Any) -> ray.ObjectRef:
        return self._caller(rank, function).remote(function, *args)

    def _caller(self, rank: int, function: Call) -> Any:
        name = function if isinstance(function, str) else function.__name__
        return self.workers[rank].call.options(name=f"{self.role}.{name}")

    def everywhere(self, function: Call, *args: Any) -> list[ray.ObjectRef]:
        return [self.submit(rank, function, *args) for rank in range(len(self))]

    def fetch(self, references: Any) -> Any:
        """`ray.get`, but no wait is endless, and an actor's UserError arrives as itself."""
        return self._wait(lambda seconds: ray.get(references, timeout=seconds))

    def future(self, rank: int, function: Call, *args: Any) -> Future[Any]:
        """`submit`, for a thread that may outlive the job."""
        with self._gate.entered():
            return self.submit(rank, function, *args).future()

    def results(self, futures: Sequence[Future[Result]]) -> list[Result]:
        """`fetch`, for such a thread. It waits outside Ray, which may shut down meanwhile."""

        def get(seconds: float) -> list[Result]:
            done, _ = wait(futures, seconds, FIRST_EXCEPTION)
            for future in done:
                future.result()  # One actor's error does not wait for the others' work.
            return [future.result(timeout=0) for future in futures]

        return self._wait(get)

    def _wait(self, get: Callable[[float], Result]) -> Result:
        minutes = self.reservation.devices.stall_minutes
        deadline = time.monotonic() + 60 * minutes
        while (left := deadline - time.monotonic()) > 0:
            try:
                return get(min(left, LOOK_EVERY_SECONDS))
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, UserError):
                    raise error.cause from None
                raise
            except (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError) as error:
                raise Lost(f"One {self.role} died. If no node was lost, the usual cause is lack of memory.") from error
            except TimeoutError:
                if not self._has_nodes():
                    raise Lost("A node was lost, and no other has room for its actors.") from None
        raise Lost(f"One {self.role} gave no answer in {minutes:g} minutes, the limit in --compute.stall_minutes.")

    def _has_nodes(self) -> bool:
        """Ray looks for another node without end. This waits a second at a time, so that `close` need not wait long."""
        for _ in range(math.ceil(max(1, self.reservation.devices.wait_seconds))):
            with self._gate.entered():
                if self.reservation.group.wait(1):
                    return True
        return False

    def gather(self, function: Call, *args: Any) -> list[Any]:
        return self.fetch(self.everywhere(function, *args))

    def ask(self, rank: int, function: Call, *args: Any) -> Any:
        return self.fetch(self.submit(rank, function, *args))

    def start(self) -> list[ray.ObjectRef]:
        """Begin loading. The references are ready when the actors are."""
        return self.everywhere(start)

    def map(self, function: Callable[..., Result], batches: Iterable[Any], *args: Any) -> Iterator[Result]:
        """Stream batches through all the actors, holding only a few at a time."""
        pending: deque[ray.ObjectRef] = deque()
        for index, batch in enumerate(batches):
            pending.append(self.submit(index % len(self), function, batch, *args))
            if len(pending) >= BATCHES_AHEAD * len(self):
                yield self.fetch(pending.popleft())
        while pending:
            yield self.fetch(pending.popleft())

    def close(self) -> None:
        self._gate.shut()
        for worker in self.workers:
            ray.kill(worker)


class Hosted(Pool):
    """A pool whose objects live in another pool's actors, as the attribute that `role` names."""

    def __init__(self, role: str, host: Pool, slots: Sequence[Slot]) -> None:
        self.role, self.reservation, self.slots = role, host.reservation, slots
        self.workers = host.workers[: len(slots)]
        self.concurrent, self._gate = host.concurrent, _Gate()

    def submit(self, rank: int, function: Call, *args: Any) -> ray.ObjectRef:
        return self._caller(rank, function).remote(_as_guest, self.role, self.slots[rank].threads, function, *args)

    def close(self) -> None:
        """The actors are the host's to end."""
        self._gate.shut()


class _Gate:
    """It keeps threads out of Ray once a pool is closed.

    A call into Ray as it shuts down can end the process, and a later one would start a new cluster.
    """

    def __init__(self) -> None:
        self._lock, self._open = threading.Lock(), True

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self._lock:
            if not (self._open and ray.is_initialized()):
                raise Lost("The actors were closed before they answered.")
            yield

    def shut(self) -> None:
        self._open = False
        with self._lock:  # Whoever is inside leaves first.
            pass


def _invoke(inside: Any, function: Call, *args: Any) -> Any:
    return getattr(inside, function)(*args) if isinstance(function, str) else function(inside, *args)


def _as_guest(host: Any, role: str, threads: int, function: Call, *args: Any) -> Any:
    own = _use_threads(threads)
    try:
        return _invoke(getattr(host, role), function, *args)
    finally:
        _use_threads(own)


def _use_threads(count: int) -> int:
    """It gives the number that torch used before."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(min(count, os.cpu_count() or 1))
    return before


def start(inside: Any) -> None:
    """Nothing, since any first call builds the object."""
