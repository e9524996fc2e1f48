"""What a model reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from earwitness.data.audio import Clip


@dataclass(frozen=True, slots=True)
class Prompt:
    ids: tuple[int, ...]
    """With one placeholder for each row of the encoded clip."""
    clip: Clip
    seed: int = 0

    def followed_by(self, ids: Sequence[int]) -> "Prompt":
        return Prompt((*self.ids, *ids), self.clip, self.seed)
