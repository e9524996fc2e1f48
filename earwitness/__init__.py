"""Earwitness trains audio models to answer from what they hear.

`earwitness.load(model, adapter=...)` gives an `Assistant`, whose `ask` replies to a question about audio.
"""

import importlib
from typing import TYPE_CHECKING, Any

from earwitness.errors import UserError

if TYPE_CHECKING:
    from earwitness.assistant import Assistant, load

__all__ = ["Assistant", "UserError", "load"]


def __getattr__(name: str) -> Any:
    """These are imported on first use, since every job and every worker imports this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("earwitness.assistant"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
