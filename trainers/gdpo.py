"""The GDPO loop."""

from collections.abc import Callable

from earwitness.qa.rewards import Rewards
from earwitness.qa.rollouts import Group, roll_out, rollout_metrics, rollout_records, to_examples
from earwitness.rl.advantages import gdpo_advantages
from earwitness.rl.examples import Objective
from earwitness.schedule import derive_seed
from trainers.settings import GdpoSettings
from trainers.training import ROLLOUTS, Training


def train_gdpo(training: Training, rewards: Rewards, settings: GdpoSettings, last: int) -> None:
    def start_rollouts(step: int) -> Callable[[], list[Group]]:
        seeded = [(q, derive_seed(settings.seed, step, slot)) for slot, q in enumerate(training.questions(step))]
        return training.engines.scatter(roll_out, seeded, settings.prompt, settings.sampling, training.version)

    ahead = None
    for step in training.steps(last):
        stale, rollouts = ahead is not None, ahead or start_rollouts(step)
        ahead = start_rollouts(step + 1) if settings.overlap and step < last else None
        training.learners.prepare([question.clip for question in training.questions(step)])
        with training.timed("rollouts"):
            groups = rollouts()

        with training.timed("rewards"):
            values = rewards([group.attempts for group in groups])
        advantages = gdpo_advantages(values, rewards.weights)
        examples = to_examples(groups, advantages, keep_flat=settings.kl_weight > 0)
        training.update(examples, Objective(advantages.size, stale, settings.kl_weight))

        training.note(rollout_metrics(groups, rewards, values, advantages))
        records = rollout_records(groups, rewards, values, advantages, settings.reporting.rollout_groups)
        training.run.append(ROLLOUTS, ({"step": step, **record} for record in records))
