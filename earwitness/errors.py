"""Errors that a user can fix. Jobs print them without a traceback."""

import logging
import re
from collections.abc import Sequence
from typing import TypeVar

log = logging.getLogger(__name__)
Rows = TypeVar("Rows")

SHOWN = 30
_PASSWORD = re.compile(r"(?<=://)[^\s/@:]*:[^\s@]+@")
_QUERY = re.compile(r"(?<=://)([^\s?]*)\?[^\s=]+=\S+")


class UserError(Exception):
    """Its message names what is wrong, where, and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


def without_secrets(text: str) -> str:
    """URIs lose their passwords and their queries, which is where a signed link keeps its token."""
    return _QUERY.sub(r"\1?***", _PASSWORD.sub("***@", text))


def describe_problems(source: str, problems: Sequence[str]) -> str:
    """List a file's problems together, so that one round of edits fixes them all."""
    lines = [f"{source} has {len(problems)} problem{'s' * (len(problems) != 1)}:", *problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"... and {len(problems) - SHOWN} more.")
    return "\n  ".join(lines)


def report_or_skip(source: str, problems: Sequence[str], sound: Rows, skip_bad: bool = False) -> Rows:
    """Raise with all the problems or, with `skip_bad`, list them and give the rows that had none."""
    if problems and not (skip_bad and sound):
        raise UserError(describe_problems(source, problems))
    for problem in problems:
        log.warning("Leaving out %s, %s", source, problem)
    return sound


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
