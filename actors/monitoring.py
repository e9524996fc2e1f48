"""A run's metrics as Ray gauges, which Prometheus scrapes and deploy/grafana.json draws."""

from collections.abc import Mapping

from ray.util.metrics import Gauge

GAUGES = {
    # By the start of a metric's name in metrics.jsonl. What follows the slash becomes the label `name`.
    "step": ("step", "The last finished step, or epoch of a retrieval job."),
    "reward/": ("reward", "The mean of each reward, and their weighted total."),
    "rollout/flat_groups": ("flat_groups", "The share of groups with no advantage."),
    "train/gap": ("sampler_learner_gap", "The mean distance between the sampler's and the learner's log-probs."),
    "train/": ("train", "Losses, entropy, the gradient's norm and the learning rate."),
    "speed/": ("tokens_per_second", "Tokens sampled or learned from, for each second of a step."),
    "time/": ("phase_seconds", "The time that each phase of the last step took."),
    "dev/": ("dev", "The latest metrics on the dev set."),
}


class Monitor:
    def __init__(self, run: str) -> None:
        self.gauges = {
            start: Gauge(f"earwitness_{name}", meaning, ("run", "name")).set_default_tags({"run": run})
            for start, (name, meaning) in GAUGES.items()
        }

    def __call__(self, record: Mapping[str, float]) -> None:
        for metric, value in record.items():
            if start := next(filter(metric.startswith, self.gauges), None):
                self.gauges[start].set(value, {"name": metric.split("/", 1)[-1]})
