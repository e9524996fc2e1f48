"""The checks at the start of a job: an engine must be the same model as the plain one, on one small batch."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from actors.compute import Plan
from actors.engines import build_engine, publish
from actors.learners import RayLearner
from actors.pool import Pool
from actors.workers import Placement
from earwitness.errors import UserError
from earwitness.failures import EngineFault, one_line
from earwitness.models.engine import AdapterVersion, Engine, Sampling
from earwitness.models.family import Family
from earwitness.models.memory import Workload
from earwitness.models.prompt import Prompt
from earwitness.qa.prompts import letter_ids
from earwitness.rl.examples import Example, Target
from trainers.probes import perturbed

DEFAULT_MAX_GAP = {"float32": 0.01, "bfloat16": 0.5}


def check_agreement(engines: Pool, learner: RayLearner, prompt: Prompt) -> float:
    """Give the largest gap between an engine and the learner on this prompt, or raise if it is too large."""
    probe = perturbed(learner.adapter())
    measured = engines.gather(sample_and_score, prompt, publish(probe))
    gaps = [learner.gap(example, probe) for examples in measured for example in examples]
    return _within_limit(gaps, learner.plan, f"Engine and learner disagree on {_subject(prompt)}")


def reference_scores(
    family: Family, placement: Placement, workload: Workload, prompt: Prompt, version: AdapterVersion | None
) -> np.ndarray:
    """What vLLM must give, from our own model. That loads first and ends again, so it needs no memory of its own.

    A model that is split over several GPUs is loaded in main memory.
    """
    plan = placement.plan
    compute = replace(plan.compute, engine="transformers", dtype=plan.dtype)  # type: ignore[arg-type]
    plain = replace(plan, compute=compute, device="cpu" if compute.tensor_parallel > 1 else plan.device)
    build = partial(build_engine, family.model, plain, workload)
    with closing(Pool("reference", [build], placement.reservation, plan.engines[:1])) as pool:
        return pool.ask(0, "score", [prompt], letter_ids(family, 4), version)[0].logprobs


def check_engines(
    engines: Pool, plan: Plan, prompt: Prompt, version: AdapterVersion | None, reference: np.ndarray | None
) -> float:
    """With no learner: prefill must equal the reference, if there is one, and decoding must equal prefill."""
    gaps = []
    for letters, decoding_gap in engines.gather(compare_with_prefill, prompt, version):
        gaps += [decoding_gap] + ([] if reference is None else [np.abs(letters - reference).mean()])
    return _within_limit(gaps, plan, f"The engine and the plain model disagree on {_subject(prompt)}")


def sample_and_score(engine: Engine, prompt: Prompt, version: AdapterVersion | None) -> Sequence[Example]:
    """Sampled tokens test decoding. Letters are there as well, since a near-certain token hides any error."""
    letters = letter_ids(engine.family, 4)
    try:
        (group,) = engine.sample([prompt], Sampling(completions=2, max_tokens=16), version)
        (scored,) = engine.score([prompt], letters, version)
    except UserError:
        raise
    except Exception as error:  # Compilers, drivers and kernels each have errors of their own.
        raise EngineFault(f"The engine failed on {_subject(prompt)} ({one_line(error)}).") from error
    sampled = [Target(completion.ids, 0, completion.logprobs) for completion in group]
    named = [Target((letter,), 0, (float(value),)) for letter, value in zip(letters, scored.logprobs, strict=True)]
    return Example(prompt, tuple(sampled)), Example(prompt, tuple(named))


def compare_with_prefill(engine: Engine, prompt: Prompt, version: AdapterVersion | None) -> tuple[np.ndarray, float]:
    """The letters' log-probs, and the mean gap between a completion as it was decoded and as it is scored anew."""
    sampled, named = sample_and_score(engine, prompt, version)
    target = max(sampled.targets, key=lambda target: len(target.ids))
    # vLLM would read a sampled placeholder as a second clip.
    ids = list(takewhile(lambda token: token != engine.family.audio_id, target.ids))
    tokens = sorted(set(ids))
    scored = engine.score([prompt.followed_by(ids[:place]) for place in range(len(ids))], tokens, version)
    again = [own.logprobs[tokens.index(token)] for token, own in zip(ids, scored, strict=True)]
    gaps = [abs(first - second) for first, second in zip(target.sampler_logprobs or (), again, strict=False)]
    return np.concatenate([target.sampler_logprobs or () for target in named.targets]), float(np.mean(gaps or 0))


def _subject(prompt: Prompt) -> str:
    return prompt.clips[0].path if prompt.clips else "a prompt with no audio"


def _within_limit(gaps: Sequence[float], plan: Plan, heading: str) -> float:
    gap, limit = float(np.max(gaps)), plan.compute.max_gap or DEFAULT_MAX_GAP[plan.dtype]
    if not gap <= limit:
        raise EngineFault(
            f"{heading}: their log-probs differ by {gap:.3g} on average, and the limit is {limit:g}. "
            "If that is only rounding, raise --compute.max_gap."
        )
    return gap
