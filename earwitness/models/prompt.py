"""What a model reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from earwitness.data.audio import Clip


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    """`system`, `user` or `assistant`."""
    parts: tuple[str | Clip, ...]


@dataclass(frozen=True, slots=True)
class Prompt:
    ids: tuple[int, ...]
    """With one placeholder for each row of the encoded clips."""
    clips: tuple[Clip, ...]
    """In the order of their placeholders."""
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.clips, Clip):  # As a family whose format holds one clip may give it.
            object.__setattr__(self, "clips", (self.clips,))

    @property
    def clip(self) -> Clip:
        """For a family whose format holds one clip."""
        (clip,) = self.clips
        return clip

    def followed_by(self, ids: Sequence[int]) -> "Prompt":
        return Prompt((*self.ids, *ids), self.clips, self.seed)


def clips_in(messages: Iterable[Message]) -> list[Clip]:
    return [part for message in messages for part in message.parts if isinstance(part, Clip)]
