"""Rows of any task made ready for a model: every file and length is checked before any weights load."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from earwitness.data.audio import Clip, probe_clips
from earwitness.errors import UserError
from earwitness.models.prompt import Message, Prompt, clips_in
from earwitness.rl.prompts import ChatSettings, with_system

if TYPE_CHECKING:
    from earwitness.models.family import Family

FRAME_TOKENS, PART_TOKENS = 96, 16
"""More than a family puts around a whole prompt, and around each message, text or clip in it."""


class HasClips(Protocol):
    @property
    def place(self) -> str: ...

    @property
    def clips(self) -> Sequence[Clip]: ...

    def with_clips(self, clips: Iterable[Clip]) -> Self: ...


AnyRow = TypeVar("AnyRow", bound=HasClips)


@dataclass(frozen=True)
class RowChecks(Generic[AnyRow]):
    family: "Family | None"
    """With none, only the audio is checked."""
    settings: ChatSettings
    messages: Callable[[AnyRow], Sequence[Message]]
    prompt: Callable[["Family", AnyRow, Any], Prompt]

    def run(self, rows: Sequence[AnyRow]) -> tuple[list[AnyRow], list[str]]:
        """The sound rows, with their clips measured and cropped, and what is wrong with each of the others."""
        found = probe_clips(clip.path for row in rows for clip in row.clips)
        sound, problems, crop = [], [], self.settings.crop_seconds
        for row in rows:
            probed = [found[clip.path] for clip in row.clips]
            clips = [clip.cropped(crop) if crop else clip for clip in probed if isinstance(clip, Clip)]
            if len(clips) < len(probed):
                problems += [f"{row.place}: {error}" for error in dict.fromkeys(probed) if isinstance(error, UserError)]
            elif problem := self.misfit(ready := row.with_clips(clips)):
                problems.append(f"{row.place}: {problem}")
            else:
                sound.append(ready)
        return sound, problems

    def misfit(self, row: AnyRow) -> str | None:
        """Why the model cannot read this row, if it cannot."""
        family, limit = self.family, self.settings.max_tokens
        if not family:
            return None
        messages, seconds = with_system(self.messages(row), self.settings), [clip.seconds for clip in row.clips]
        if refusal := family.refusal(messages):
            return refusal
        if (longest := max(seconds, default=0)) > family.longest_seconds:
            return (
                f"{'a' if len(seconds) > 1 else 'the'} clip lasts {longest:.0f} s, and this model hears "
                f"{family.longest_seconds:.0f} s. Set --prompt.crop_seconds."
            )
        if _most_tokens(family, messages) < min(limit, family.context_tokens):
            return None
        tokens = len(self.prompt(family, row, self.settings).ids)
        size = f"the prompt has {tokens} tokens with its {sum(seconds):.0f} s of audio"
        if tokens >= family.context_tokens:
            return f"{size}, and this model reads {family.context_tokens}. Set --prompt.crop_seconds, or shorten it."
        if tokens > limit:
            return f"{size}, over the limit of {limit}. Raise --prompt.max_tokens, or set --prompt.crop_seconds."
        return None


def _most_tokens(family: "Family", messages: Sequence[Message]) -> int:
    """A token is a byte or more, so most prompts can be seen to fit with no tokenising."""
    texts = (part for message in messages for part in message.parts if isinstance(part, str))
    return (
        sum(len(unicodedata.normalize("NFC", text).encode(errors="replace")) for text in texts)
        + sum(len(family.audio_ids(clip.samples)) for clip in clips_in(messages))
        + sum(1 + len(message.parts) for message in messages) * PART_TOKENS
        + FRAME_TOKENS
    )
