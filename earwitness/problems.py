"""Several files' problems in one message, so that one round of edits fixes them all."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from earwitness.errors import UserError, require

Loaded = TypeVar("Loaded")


def load_together(loads: Iterable[Callable[[], Loaded]]) -> list[Loaded]:
    """Run every load, even after one has failed."""
    loaded, messages = [], []
    for load in loads:
        try:
            loaded.append(load())
        except UserError as error:
            messages.append(str(error))
    require(not messages, "\n".join(dict.fromkeys(messages)))
    return loaded
