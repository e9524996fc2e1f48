"""From questions to groups of attempts, and from rewarded groups to a learner's examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from earwitness.models.engine import AdapterVersion, Completion, Engine, Sampling
from earwitness.models.prompt import Prompt
from earwitness.qa.prompts import PromptSettings, make_prompt
from earwitness.qa.questions import Question
from earwitness.qa.replies import read_reply
from earwitness.qa.rewards import Attempt, Rewards
from earwitness.rl.examples import Example, Target

if TYPE_CHECKING:
    from earwitness.models.family import Family


@dataclass(frozen=True)
class Group:
    prompt: Prompt
    attempts: list[Attempt]


def read_attempt(family: "Family", question: Question, completion: Completion) -> Attempt:
    text = family.decode(completion.ids)
    cut_off = completion.ids[-1] not in family.stop_ids
    return Attempt(question, completion, text, read_reply(text, question.texts), cut_off)


def roll_out(
    engine: Engine,
    seeded: Sequence[tuple[Question, int]],
    settings: PromptSettings,
    sampling: Sampling,
    version: AdapterVersion | None,
) -> list[Group]:
    prompts = [make_prompt(engine.family, question, settings, seed) for question, seed in seeded]
    sampled = zip(seeded, prompts, engine.sample(prompts, sampling, version), strict=True)
    return [
        Group(prompt, [read_attempt(engine.family, question, completion) for completion in completions])
        for (question, _), prompt, completions in sampled
    ]


def to_examples(groups: Sequence[Group], advantages: np.ndarray, keep_flat: bool) -> list[Example]:
    """Leave out completions with no advantage, which have no gradient unless there is a KL term."""
    kept = (advantages != 0) | keep_flat
    if not kept.any():
        kept[0, 0] = True  # It changes no weight, but lets the step report its entropy and its gap.
    examples = []
    for group, values, keep in zip(groups, advantages.tolist(), kept, strict=True):
        completions = [attempt.completion for attempt in group.attempts]
        targets = [Target(completions[i].ids, values[i], completions[i].logprobs) for i in np.flatnonzero(keep)]
        if targets:
            examples.append(Example(group.prompt, tuple(targets)))
    return examples


def rollout_metrics(
    groups: Sequence[Group], rewards: Rewards, values: np.ndarray, advantages: np.ndarray
) -> dict[str, float]:
    attempts = [attempt for group in groups for attempt in group.attempts]
    means = values.mean(axis=(0, 1))
    return {
        "reward/total": float(means @ rewards.weights),
        **{f"reward/{name}": float(mean) for name, mean in zip(rewards.functions, means, strict=True)},
        "rollout/flat_groups": float((advantages == 0).all(axis=1).mean()),
        "rollout/length": float(np.mean([len(attempt.completion.ids) for attempt in attempts])),
        "rollout/tokens": sum(len(attempt.completion.ids) for attempt in attempts),
        "rollout/cut_off": float(np.mean([attempt.cut_off for attempt in attempts])),
    }


def rollout_records(
    groups: Sequence[Group], rewards: Rewards, values: np.ndarray, advantages: np.ndarray, count: int
) -> list[dict[str, Any]]:
    """Rows of rollouts.jsonl for `count` groups. Those with an advantage come first, as they move the model."""
    records = []
    for index in np.argsort((advantages == 0).all(axis=1), kind="stable")[:count]:
        question = groups[index].attempts[0].question
        completions = [
            {
                "text": attempt.text,
                "cut_off": attempt.cut_off,
                "rewards": dict(zip(rewards.functions, earned.tolist(), strict=True)),
                "advantage": float(advantage),
            }
            for attempt, earned, advantage in zip(groups[index].attempts, values[index], advantages[index], strict=True)
        ]
        asked = {"id": question.id, "question": question.text, "choices": question.choices}
        records.append(asked | {"answer": question.answer, "completions": completions})
    return records
