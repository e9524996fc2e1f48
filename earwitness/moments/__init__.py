"""Moment retrieval: where in a recording a described sound occurs."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name == "Finder":  # It imports torch, which the scorer must not.
        from earwitness.moments.finder import Finder

        return Finder
    raise AttributeError(name)
