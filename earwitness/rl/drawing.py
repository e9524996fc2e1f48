"""Which rows each step samples, and with which seeds."""

from dataclasses import dataclass

from earwitness.models.engine import Sampling
from earwitness.rl.objective import ObjectiveSettings
from earwitness.schedule import batch_indices, derive_seed


@dataclass(frozen=True)
class Drawing:
    """It is a function of the step alone, so resuming needs no state."""

    steps: int
    size: int
    seed: int
    sampling: Sampling
    objective: ObjectiveSettings
    rounds: int = 1
    """Above 1, more rows are drawn until `size` groups have an advantage, or that many rounds have been."""

    def indices(self, step: int, rows: int, number: int = 0) -> list[int]:
        """Each round after the first goes through the rows in an order of its own."""
        return batch_indices(step, self.size, rows, derive_seed(self.seed, number) if number else self.seed)

    def seeds(self, step: int, number: int) -> list[int]:
        return [derive_seed(self.seed, step, number * self.size + place) for place in range(self.size)]
