"""AdamW's settings, for every loop."""

from dataclasses import dataclass

from earwitness.errors import require
from earwitness.schedule import cosine_rate


@dataclass(frozen=True)
class Optimizer:
    """AdamW, with a linear warm-up and then a cosine decay."""

    learning_rate: float = 7e-7
    """At its peak."""
    warmup_share: float = 0.01
    """The share of the steps that warm up."""
    weight_decay: float = 0.0
    """Decoupled from the gradient."""
    clip_norm: float = 1.0
    """A longer gradient is scaled down to this; 0 never clips."""
    beta2: float = 0.999
    """The decay of Adam's second moment."""

    def __post_init__(self) -> None:
        require(self.learning_rate > 0, "optimizer.learning_rate must be above 0.")
        require(0 <= self.warmup_share <= 1, "optimizer.warmup_share must be from 0 to 1.")
        require(min(self.weight_decay, self.clip_norm) >= 0, "weight_decay and clip_norm must be 0 or more.")
        require(0 <= self.beta2 < 1, "optimizer.beta2 must be from 0 to below 1.")

    def rate(self, step: int, steps: int) -> float:
        return cosine_rate(step, steps, self.learning_rate, self.warmup_share)
