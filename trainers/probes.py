"""The one small batch on which each fast path proves itself at the start of a job."""

from collections.abc import Sequence

import numpy as np

from earwitness.models.adapters import Adapter
from earwitness.models.family import Family
from earwitness.models.prompt import Message, Prompt
from earwitness.rl.examples import Example, Target
from earwitness.rl.learner import Learner
from earwitness.rl.verdict import Row

SECONDS = (9, 5)
TEXT = "Which sound is this?\nA. rain\nB. a dog\nC. speech\nD. music\nAnswer with one letter."


def probe_prompts(family: Family, rows: Sequence[Row]) -> list[Prompt]:
    """Two short prompts of different lengths, on the first and the last of the user's own clips."""
    ends = (next((row.clips[0] for row in order if row.clips), None) for order in (rows, reversed(rows)))
    return [
        family.prompt(TEXT, clip.cropped(seconds)) if clip else family.chat([Message("user", (f"{seconds}. {TEXT}",))])
        for clip, seconds in zip(ends, SECONDS, strict=True)
    ]


def accelerate(learner: Learner, prompts: Sequence[Prompt], encode_together: bool) -> list[str]:
    """The completions are pieces of the prompts' text. They branch, and cross FlexAttention's blocks."""
    examples = []
    for prompt in prompts:
        text = prompt.ids[-20:]
        targets = (Target(text * 4, 1.0), Target(text[:9] + text[::-1], 0.5), Target(text[5:8], -0.3))
        examples.append(Example(prompt, targets))
    return learner.accelerate(examples, perturbed(learner.adapter()), encode_together)


def perturbed(adapter: Adapter) -> Adapter:
    """A new adapter changes nothing, so it would not show a path that ignores adapters."""
    rng = np.random.default_rng(0)
    std = 0.16 * np.sqrt(adapter.rank) / adapter.alpha
    weights = {
        name: weight + rng.normal(0, std, weight.shape).astype(np.float32) if ".lora_B." in name else weight
        for name, weight in adapter.weights.items()
    }
    return Adapter(adapter.alpha, weights)
