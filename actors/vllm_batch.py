"""vLLM's running batch, which any thread can add to. This imports no vLLM."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar

from earwitness.failures import one_line

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    name: str
    rendered: Any
    parameters: Any
    lora: Any


class RunningBatch:
    """vLLM is not thread-safe, and torch keeps a device for each thread. So one thread builds it and steps it."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self.meter = BusyMeter()
        self._errands: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._running: dict[str, Future[Any]] = {}
        built: Future[Any] = Future()
        threading.Thread(target=self._serve, args=(build, built), name="vllm", daemon=True).start()
        self.llm = built.result()
        self.meter.take()

    def between_steps(self, errand: Callable[[], Result]) -> Result:
        """Run this on vLLM's thread. An error is raised here, and the batch goes on."""
        done: Future[Result] = Future()
        self._errands.put((errand, done))
        return done.result()

    def add(self, requests: Sequence[Request]) -> list[Future[Any]]:
        """They join together. Each future will hold vLLM's output."""
        return self.between_steps(lambda: [self._add(request) for request in requests])

    def abort(self, names: Sequence[str]) -> None:
        """Those that have ended or never joined are passed over."""

        def errand() -> None:
            self.llm.llm_engine.abort_request(list(names))
            for name in names:
                self._running.pop(name, None)

        self.between_steps(errand)

    def _add(self, request: Request) -> Future[Any]:
        self.llm.llm_engine.add_request(request.name, request.rendered, request.parameters, lora_request=request.lora)
        self._running[request.name] = Future()
        return self._running[request.name]

    def _serve(self, build: Callable[[], Any], built: Future[Any]) -> None:
        _settle(built, build)
        if built.exception():
            return
        try:
            self._step_forever(built.result().llm_engine)
        except BaseException as error:  # After a failed step, nothing is known of vLLM's state.
            self.meter.mark(busy=False)
            for future in self._running.values():
                future.set_exception(_stopped(error))
            while True:
                _, done = self._errands.get()
                done.set_exception(_stopped(error))

    def _step_forever(self, engine: Any) -> None:
        while True:
            self.meter.mark(busy=bool(self._running))
            if self._running and self._errands.empty():
                for output in engine.step():
                    self._running.pop(output.request_id).set_result(output)
            else:
                errand, done = self._errands.get()
                _settle(done, errand)


class BusyMeter:
    def __init__(self) -> None:
        self._lock, self._busy, self._seconds = threading.Lock(), False, 0.0
        self._marked = self._taken = time.perf_counter()

    def mark(self, busy: bool) -> None:
        with self._lock:
            self._count()
            self._busy = busy

    def take(self) -> tuple[float, float]:
        """The busy seconds since the last call, and all the seconds since then."""
        with self._lock:
            self._count()
            usage = self._seconds, self._marked - self._taken
            self._seconds, self._taken = 0.0, self._marked
            return usage

    def _count(self) -> None:
        now = time.perf_counter()
        self._seconds += (now - self._marked) * self._busy
        self._marked = now


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:  # Whoever waits for the future raises it.
        future.set_exception(error)


def _stopped(cause: BaseException) -> RuntimeError:
    error = RuntimeError(f"vLLM has stopped ({one_line(cause)}).")
    error.__cause__ = cause
    return error
