"""Running the calls of rewards within bounds. One that fails, hangs or gives no number is named with its row."""

import inspect
import math
import numbers
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field
from typing import Any

from earwitness.errors import UserError
from earwitness.failures import one_line
from earwitness.rl.rewards.settings import RewardSettings
from earwitness.rl.rewards.threads import DaemonPool, wait_for
from earwitness.rl.rollouts import Rollout
from earwitness.rl.samples import Sample


@dataclass(eq=False, slots=True)
class Call:
    reward: str
    rollouts: Sequence[Rollout]
    function: Callable[[], Any]
    batched: bool = False
    """Whether it gives a list, in which None means that it does not apply, and not one number for all its rollouts."""
    values: list[float] = field(default_factory=list, init=False)

    def run(self) -> None:
        try:
            result = self.function()
            result = _plain(wait_for(result) if inspect.isawaitable(result) else result)
            if self.batched and isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping):
                result = list(result)
        except UserError as error:
            raise UserError(f"The reward {self.reward} failed on {self.rows}: {error}") from error
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            threads = " If it is not thread-safe, give --reward.threads 1." * self.batched
            raise UserError(
                f"The reward {self.reward} failed on {self.rows} with {one_line(error)} "
                f"({frame.filename}:{frame.lineno}). Correct the reward or the row.{threads}"
            ) from error
        self.values = self._numbers(result) if self.batched else [self._number(result, 0)] * len(self.rollouts)

    @property
    def rows(self) -> str:
        first, *others = dict.fromkeys(name_row(rollout.sample) for rollout in self.rollouts)
        return f"{first} and the {len(others)} more in its call" if others else first

    def _numbers(self, result: Any) -> list[float]:
        if not isinstance(result, list) or len(result) != len(self.rollouts):
            gave = f"a list of {len(result)}" if isinstance(result, list) else repr(result)[:200]
            raise UserError(
                f"The reward {self.reward} gave {gave} for {self.rows}. Make it return a list with a number for each "
                f"completion, of which there were {len(self.rollouts)}."
            )
        return [math.nan if value is None else self._number(_plain(value), at) for at, value in enumerate(result)]

    def _number(self, value: Any, place: int) -> float:
        if isinstance(value, float | numbers.Real) and math.isfinite(value):
            return float(value)
        rollout = self.rollouts[place]
        raise UserError(
            f"The reward {self.reward} gave {repr(value)[:200]} for {name_row(rollout.sample)} and the completion "
            f"{rollout.text[:200]!r}. Make it return a finite number{', or None for no score' * self.batched}."
        )


class Runner:
    """Its bounds hold over all the threads that use it."""

    def __init__(self, settings: RewardSettings) -> None:
        self._timeout = settings.timeout
        self._pool, self._lane = DaemonPool(settings.threads), DaemonPool(1)
        self._running: dict[Call, float] = {}
        self._first_calls: dict[str, threading.Event] = {}

    def run(self, here: Sequence[Call], in_order: Sequence[Call], at_once: Sequence[Call]) -> None:
        """`here` are ours and quick, so they run on this thread while the others are under way."""
        over = threading.Event()
        futures = [self._pool.submit(self._run_after_first, call, over) for call in at_once]
        futures += [self._lane.submit(self._run_each, in_order, over)] if in_order else []
        try:
            for call in here:
                call.run()
            self._wait(futures)
        finally:
            over.set()  # After a failure, the calls that have not begun never do.

    def _wait(self, futures: list[Future[None]]) -> None:
        while futures:
            done, _ = wait(futures, self._time_left(), FIRST_EXCEPTION)
            for future in futures:
                if future in done:
                    future.result()
            futures = [future for future in futures if future not in done]

    def _time_left(self) -> float:
        """Of the oldest call. That may be another thread's, behind which this one's would wait for ever."""
        now = time.monotonic()
        call, started = min(self._running.copy().items(), key=lambda item: item[1], default=(None, now))
        if call and now - started >= self._timeout:
            raise UserError(
                f"The reward {call.reward} did not finish {call.rows} in {self._timeout:g} s. "
                "Find what it waits for, or raise --reward.timeout."
            )
        return min(started + self._timeout - now, threading.TIMEOUT_MAX)

    def _run_after_first(self, call: Call, over: threading.Event) -> None:
        """A reward's first call runs alone, so that one which loads a model when first used loads it once."""
        own = threading.Event()
        if (first := self._first_calls.setdefault(call.reward, own)) is not own:
            first.wait()
        try:
            self._run_each([call], over)
        finally:
            own.set()

    def _run_each(self, calls: Sequence[Call], over: threading.Event) -> None:
        for call in calls:
            if over.is_set():
                return
            self._running[call] = time.monotonic()
            try:
                call.run()
            except BaseException:
                over.set()
                raise
            finally:
                del self._running[call]


def name_row(sample: Sample) -> str:
    return f"{sample.place or 'the row'} with the id {sample.id}"


def _plain(value: Any) -> Any:
    """Arrays, tensors and their scalars as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value
