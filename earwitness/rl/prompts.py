"""From a sample's messages to the ids that a model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from earwitness.errors import require
from earwitness.models.prompt import Message, Prompt

if TYPE_CHECKING:
    from earwitness.models.family import Family
    from earwitness.rl.samples import Sample

EMPTY_THOUGHT = "<think>\n\n</think>\n\n"


@dataclass(frozen=True, kw_only=True)
class ChatSettings:
    """What the model reads."""

    system: str | None = None
    """The system prompt of rows that have none. By default it is the model's own."""
    thinking: bool = True
    """False starts every reply with an empty think block, so that a Thinking model answers at once."""
    time_markers: bool = True
    """Whether MOSS-Audio reads the elapsed seconds between its audio tokens."""
    max_tokens: int = 8192
    """A longer prompt, audio included, is an error; it is never cut."""
    crop_seconds: float | None = None
    """Keep only this much of the start of each clip."""

    def __post_init__(self) -> None:
        require(self.crop_seconds is None or self.crop_seconds > 0, "prompt.crop_seconds must be above 0.")


def chat_prompt(family: "Family", sample: "Sample", settings: ChatSettings, seed: int = 0) -> Prompt:
    return start_reply(family, family.chat(with_system(sample.messages, settings), seed), settings)


def with_system(messages: Sequence[Message], settings: ChatSettings) -> Sequence[Message]:
    if not settings.system or messages[0].role == "system":
        return messages
    return (Message("system", (settings.system,)), *messages)


def start_reply(family: "Family", prompt: Prompt, settings: ChatSettings) -> Prompt:
    return prompt if settings.thinking else prompt.followed_by(family.encode_controls(EMPTY_THOUGHT))
