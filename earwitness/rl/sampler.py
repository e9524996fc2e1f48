"""The sampler as a loop sees it, and its form in this process."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from earwitness.models.engine import AdapterVersion, Completion, Engine, Engines, Sampling
from earwitness.models.prompt import Prompt

Result = TypeVar("Result")


class Pending(Protocol):
    """A future."""

    def result(self) -> list[list[Completion]]:
        """Wait for the completions of each prompt."""


class Sampler(Engines, Protocol):
    """Any thread may call it. Each prompt brings its seed and each call its version, so any engine can redo one."""

    def submit(self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None) -> Pending: ...

    def metrics(self) -> dict[str, float]:
        """Of the time since it was last asked."""


class LocalSampler:
    """One engine with no cluster. A learner on the same weights must hold `turn` while it works."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.turn = engine, threading.Lock()

    def __len__(self) -> int:
        return 1

    def map(self, function: Callable[..., Result], batches: Iterable[Any], *args: Any) -> Iterator[Result]:
        for batch in batches:
            with self.turn:
                result = function(self.engine, batch, *args)
            yield result

    def submit(self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None) -> Pending:
        future: Future[list[list[Completion]]] = Future()
        with self.turn:
            future.set_result(self.engine.sample(prompts, sampling, version))
        return future

    def metrics(self) -> dict[str, float]:
        return {}
