"""Rollouts made by hand, for the tests of rewards."""

from earwitness.models.engine import Completion
from earwitness.rl.rollouts import Rollout
from earwitness.rl.samples import Message, Sample


def row(number=1, reference=None, **columns):
    return Sample(f"q{number}", (Message("user", ("What is said?",)),), reference, columns, f"line {number}")


def replies(sample, *texts):
    """A group, with a token for each byte."""
    return [Rollout(sample, Completion(tuple(text.encode()), ()), text, truncated=False) for text in texts]
