"""Going on with a run for more steps or epochs than it was started with."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from earwitness.data import storage
from earwitness.errors import require
from earwitness.runs.checkpoints import saved_step
from earwitness.runs.folder import EARLIER, REPORT, SUMMARY, Record, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extension:
    setting: str
    """The one that may grow: `steps` or `epochs`."""
    results: Sequence[str]
    """The files that hold only for the run's last step."""
    carried: Sequence[str]
    """Results that the longer run takes over, and may improve on."""

    def begin(self, run: Run, then: int, now: int) -> Record:
        """Clear the way for `now` steps, and give the record of that, which the caller stores last.

        A kill before then leaves the shorter run: finished, or with its ending still to be made again.
        """
        done = saved_step(run)
        require(
            now > then,
            f"{run.location} is a run of {then} {self.setting}, which cannot be shortened to {now}. "
            f"Give --{self.setting} {then} or more, or choose another --out.",
        )
        if summary := run.summary:
            require(
                done == then,
                f"{run.location} no longer has its last checkpoint, so it cannot go on. "
                "Restore that, or start from its result with another --out.",
            )
            self._set_aside(run, summary, f"{EARLIER}/{self.setting}-{then}")
        for name in _present(run, [SUMMARY, REPORT, *self.results]):
            storage.remove(run.path(name))
        log.info("Extending the run from %d to %d %s, with %d done.", then, now, self.setting, done)
        log.info("From here on, each step has the learning rate that it would have in a run of the new length.")
        return {"from": then, "to": now, "after": done}

    def _set_aside(self, run: Run, summary: Record, folder: str) -> None:
        names = [REPORT, *self.results, *self.carried]
        for name in _present(run, names):
            run.write(f"{folder}/{name}", run.read(name))
        paths = {
            key: run.path(f"{folder}/{key}") for key in summary if any(name.startswith(f"{key}/") for name in names)
        }
        run.write(f"{folder}/{SUMMARY}", json.dumps(summary | paths, indent=2).encode())
        log.info("The result so far is kept in %s", run.path(folder))


def _present(run: Run, names: Iterable[str]) -> list[str]:
    """In their order, each followed by its unfinished log."""
    return [file for name in names for file in (name, f"{name}.unfinished") if run.has(file)]
