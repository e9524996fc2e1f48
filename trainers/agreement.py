"""The check before the first step: an engine and the learner must be the same model."""

from collections.abc import Sequence

import numpy as np

from actors.crew import Crew
from actors.engines import publish
from actors.learners import Learners
from earwitness.adapters import Adapter
from earwitness.engine import AdapterVersion, Engine, Prompt, Sampling
from earwitness.errors import require
from earwitness.qa.examples import Example, Target
from earwitness.qa.prompts import letter_ids

DEFAULT_MAX_GAP = {"float32": 0.01, "bfloat16": 0.5}


def check_agreement(crew: Crew, learners: Learners, prompt: Prompt) -> float:
    """Give the largest gap on this prompt over all engines, or stop the run if it is too large."""
    probe = _perturbed(learners.adapter())
    measured = crew.engines.gather(measure, prompt, publish(probe))
    gap = float(np.max([learners.gap(example, probe) for examples in measured for example in examples]))
    limit = crew.plan.compute.max_gap or DEFAULT_MAX_GAP[crew.plan.dtype]
    require(
        gap <= limit,
        f"Engine and learner disagree on {prompt.clip.path}: their log-probs differ by {gap:.3g} on average, and "
        f"the limit is {limit:g}. Training would follow the wrong gradient. Try --compute.compile false or "
        "--compute.engine transformers; if it is only rounding, raise --compute.max_gap.",
    )
    return gap


def measure(engine: Engine, prompt: Prompt, version: AdapterVersion) -> Sequence[Example]:
    """Sampled tokens test decoding. Letters are there as well, since a near-certain token hides any error."""
    (group,) = engine.sample([prompt], Sampling(completions=2, max_tokens=16), version)
    letters = letter_ids(engine.family, 4)
    (scored,) = engine.score([prompt], letters, version)
    sampled = [Target(completion.ids, 0, completion.logprobs) for completion in group]
    named = [Target((letter,), 0, (float(value),)) for letter, value in zip(letters, scored.logprobs, strict=True)]
    return Example(prompt, tuple(sampled)), Example(prompt, tuple(named))


def _perturbed(adapter: Adapter) -> Adapter:
    """A new adapter changes nothing, so it would not show an engine that ignores adapters."""
    rng = np.random.default_rng(0)
    spread = 0.16 * np.sqrt(adapter.rank) / adapter.alpha
    weights = {
        name: weight + rng.normal(0, spread, weight.shape).astype(np.float32) if ".lora_B." in name else weight
        for name, weight in adapter.weights.items()
    }
    return Adapter(adapter.alpha, weights)
