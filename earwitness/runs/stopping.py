"""What a run does when it is stopped before its end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from earwitness.errors import without_secrets
from earwitness.failures import one_line
from earwitness.runs.folder import SUMMARY, Run

log = logging.getLogger(__name__)


@contextmanager
def when_stopped(run: Run, leave: Callable[[str], None]) -> Iterator[None]:
    """On Ctrl-C, SIGTERM or an error, call `leave` with the cause. Its own failure never hides that cause."""
    try:
        yield
    except (KeyboardInterrupt, Exception) as cause:
        try:
            if not run.has(SUMMARY):
                leave("it was interrupted" if isinstance(cause, KeyboardInterrupt) else _in_a_line(cause))
        except Exception as error:
            log.warning("Could not write down the latest result (%s).", _in_a_line(error))
        raise


def describe_stop(progress: str, cause: str, weights: str) -> str:
    return (
        f"This run was stopped after {progress}, so it has no verdict.\nWhy: {cause}\n"
        f"Its latest weights are in {weights}/. The same command goes on from its last checkpoint."
    )


def _in_a_line(error: BaseException) -> str:
    return without_secrets(one_line(error))
