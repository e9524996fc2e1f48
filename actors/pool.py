"""The one actor class, and the one pool of it. Engines, learners and analyzers are plain objects inside."""

import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import ray

from actors.compute import Slot
from actors.placement import Reservation
from actors.recovery import Lost
from earwitness.errors import UserError

Result = TypeVar("Result")
Call = Callable[..., Any] | str
"""A function of the object inside, or the name of its method, which spares the driver the object's imports."""
BATCHES_AHEAD = 3
LOOK_EVERY_SECONDS = 5


class Worker:
    def __init__(self, name: str, build: Callable[[], Any], threads: int) -> None:
        self.name, self.build, self.threads = name, build, threads
        self.inside: Any = None

    def call(self, function: Call, *args: Any) -> Any:
        # Built here and not in __init__, where Ray would report any error as the actor's death.
        if self.inside is None:
            _use_threads(self.threads)
            self.inside = self.build()
        return _invoke(self.inside, function, *args)

    def __repr__(self) -> str:
        return self.name


class Pool:
    """Actors that run `function(the object inside, *args)`. With `restarts`, Ray redoes a dead one's work."""

    def __init__(
        self,
        role: str,
        builds: Sequence[Callable[[], Any]],
        reservation: Reservation,
        slots: Sequence[Slot],
        restarts: int = 0,
        python: str | None = None,
    ) -> None:
        self.role, self.reservation = role, reservation
        kind = ray.remote(type(role.title().replace("_", ""), (Worker,), {}))  # The dashboard lists actors by class.
        options = {"max_restarts": restarts, "max_task_retries": restarts}
        environment = {"runtime_env": {"py_executable": python}} if python else {}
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
        minutes = self.reservation.devices.stall_minutes
        deadline = time.monotonic() + 60 * minutes
        while (left := deadline - time.monotonic()) > 0:
            try:
                return ray.get(references, timeout=min(left, LOOK_EVERY_SECONDS))
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, UserError):
                    raise error.cause from None
                raise
            except ray.exceptions.RayActorError as error:
                raise Lost(f"One {self.role} died. If no node was lost, the usual cause is lack of memory.") from error
            except ray.exceptions.GetTimeoutError:
                if not self.reservation.holds():
                    raise Lost("A node was lost, and no other has room for its actors.") from None
        raise Lost(f"One {self.role} gave no answer in {minutes:g} minutes, the limit in --compute.stall_minutes.")

    def gather(self, function: Call, *args: Any) -> list[Any]:
        return self.fetch(self.everywhere(function, *args))

    def ask(self, rank: int, function: Call, *args: Any) -> Any:
        return self.fetch(self.submit(rank, function, *args))

    def start(self) -> list[ray.ObjectRef]:
        """Begin loading. The references are ready when the actors are."""
        return self.everywhere(start)

    def scatter(
        self, function: Callable[..., list[Result]], items: Sequence[Any], *args: Any
    ) -> Callable[[], list[Result]]:
        """Give each actor an equal run of `items` now. Calling the result waits for theirs, joined in order."""
        size = -(-len(items) // len(self))
        runs = (items[start : start + size] for start in range(0, len(items), size))
        references = [self.submit(rank, function, some, *args) for rank, some in enumerate(runs)]
        return lambda: [result for some in self.fetch(references) for result in some]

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
        for worker in self.workers:
            ray.kill(worker)


class Hosted(Pool):
    """A pool whose objects live in another pool's actors, as the attribute that `role` names."""

    def __init__(self, role: str, host: Pool, slots: Sequence[Slot]) -> None:
        self.role, self.reservation, self.slots = role, host.reservation, slots
        self.workers = host.workers[: len(slots)]

    def submit(self, rank: int, function: Call, *args: Any) -> ray.ObjectRef:
        return self._caller(rank, function).remote(_as_guest, self.role, self.slots[rank].threads, function, *args)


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
