"""Errors that a user can fix. Jobs print them without a traceback."""

from collections.abc import Sequence

SHOWN = 30


class UserError(Exception):
    """Its message names what is wrong, where, and the fix."""


def describe_problems(source: str, problems: Sequence[str]) -> str:
    """List a file's problems together, so that one round of edits fixes them all."""
    lines = [f"{source} has {len(problems)} problem{'s' * (len(problems) != 1)}:", *problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"... and {len(problems) - SHOWN} more.")
    return "\n  ".join(lines)


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
