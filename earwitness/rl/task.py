"""A task turns rows into samples, rewards their rollouts, and evaluates. As it stands here, its rows are chat rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from earwitness.data.tables import json_lines
from earwitness.models.engine import AdapterVersion, Engines, greedy
from earwitness.models.family import Family
from earwitness.models.prompt import Prompt
from earwitness.rl.generation import generate
from earwitness.rl.prompts import ChatSettings, chat_prompt
from earwitness.rl.rewards import Rewards
from earwitness.rl.samples import AUDIO_TAG, Sample
from earwitness.rl.verdict import judge_rewards
from earwitness.runs.folder import Record, Run

Stage = Literal["before", "after"] | None
"""An evaluation at either end of a run is stored. One on the way has no name."""
REPLIES = "dev/replies_{}.jsonl"


@dataclass(kw_only=True)
class Task:
    family: Family
    train: Sequence[Any]
    dev: Sequence[Any]
    rewards: Rewards
    settings: ChatSettings
    max_tokens: int
    """A dev reply is truncated after this many."""
    best_by: ClassVar[str] = "reward"
    """The dev metric that chooses the best adapter."""

    def sample(self, row: Any) -> Sample:
        return row

    def prompt(self, sample: Sample, seed: int = 0) -> Prompt:
        return chat_prompt(self.family, sample, self.settings, seed)

    def target(self, sample: Sample) -> tuple[int, ...]:
        """The reply that supervised training teaches."""
        return (*self.family.encode_reply(sample.reference or ""), self.family.stop_ids[0])

    def describe(self, sample: Sample) -> Record:
        """What the logs say of a sample."""
        asked = "".join(part if isinstance(part, str) else AUDIO_TAG for part in sample.messages[-1].parts)
        return {"id": sample.id, "prompt": asked, "reference": sample.reference}

    def select(self, run: Run, engines: Engines, version: AdapterVersion) -> Sequence[Any]:
        """The rows to train on."""
        return self.train

    def evaluate(self, run: Run, engines: Engines, version: AdapterVersion, stage: Stage) -> dict[str, float]:
        """Dev metrics: the mean rewards of greedy replies."""
        means = self.rewards.means(self._values(self._replies(run, engines, version, stage)))
        return {"reward" if name == "total" else f"reward/{name}": mean for name, mean in means.items()}

    def conclude(self, run: Run, engines: Engines | None, version: AdapterVersion | None) -> Record:
        """The summary's part. It is on the last weights: the best ones were chosen on dev, which flatters them."""
        if not (engines and self.dev and self.rewards.names):
            return {}
        dev = [self.sample(row) for row in self.dev]
        before = run.read_records(REPLIES.format("before"))
        after = self._replies(run, engines, version, "after")
        silence = self._replies(run, engines, version, "silence") if any(sample.clips for sample in dev) else []
        earlier, deaf = (self._values(replies) if replies else None for replies in (before, silence))
        truncated = float(np.mean([reply["truncated"] for reply in after]))
        verdict = judge_rewards(self.rewards.names, dev, self.train, earlier, self._values(after), deaf, truncated)
        return {"rewards": asdict(verdict)}

    def _replies(self, run: Run, engines: Engines, version: AdapterVersion | None, stage: str | None) -> list[Record]:
        if stage and run.has(REPLIES.format(stage)):
            return run.read_records(REPLIES.format(stage))
        samples = [self.sample(row) for row in self.dev]
        prompts = map(self.prompt, (sample.silenced() if stage == "silence" else sample for sample in samples))
        batches = generate(self.family, engines, samples, prompts, greedy(self.max_tokens), version, "Replying on dev")
        records = [
            self.describe(rollout.sample)
            | {"reply": rollout.text, "truncated": rollout.truncated, "rewards": self.rewards.by_name(earned[0])}
            for rollouts in batches
            for rollout, earned in zip(rollouts, self.rewards([[rollout] for rollout in rollouts]), strict=True)
        ]
        if stage:
            run.write(REPLIES.format(stage), json_lines(records))
        return records

    def _values(self, replies: Sequence[Record]) -> np.ndarray:
        """[samples, rewards], with NaN where a reward did not apply."""
        names, stored = self.rewards.names, [reply["rewards"] for reply in replies]
        # A reward's file may have moved since, which changes its name but not its place.
        return np.array([list(map(own.get, names, own.values())) for own in stored], float)
