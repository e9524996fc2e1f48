"""The reward of gdpo_step.py."""

import zlib

from earwitness.qa.rewards import Attempt

FLAT = "flat"


def noise(attempt: Attempt) -> float:
    """It differs between completions, except for questions of the kind `flat`."""
    return 0 if attempt.question.kind == FLAT else zlib.crc32(repr(attempt.completion.ids).encode()) / 2**32
