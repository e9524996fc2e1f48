"""Chat rows, in the layouts of ms-swift, LLaMA-Factory, verl and transformers, through one reader with no flag."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from earwitness.data import storage
from earwitness.data.audio import Clip, probe_clips
from earwitness.data.tables import Number, Row, as_text, read_table
from earwitness.errors import UserError, report_or_skip, require

AUDIO_TAG = "<audio>"
ROLES = ("system", "user", "assistant")

_MESSAGES = ("messages", "prompt")
_AUDIO = ("audios", "audio")


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    parts: tuple[str | Clip, ...]


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    """The row's `id` or, if it has none, its number from 1."""
    messages: tuple[Message, ...]
    """The prompt. It ends with the user's turn."""
    reference: str | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    """Every column but the messages and the audio, for rewards."""
    place: str = field(default="", compare=False)
    source: Any = field(default=None, compare=False)
    """The row that a task made it from, if that is no chat row."""

    @property
    def clips(self) -> list[Clip]:
        return [part for message in self.messages for part in message.parts if isinstance(part, Clip)]


def load_samples(location: str, audio_root: str | None = None, skip_bad: bool = False) -> list[Sample]:
    """Raise with all the problems of the rows and their audio or, with `skip_bad`, list them and leave those out."""
    parsed, problems = parse_samples(location, audio_root)
    clips = probe_clips(clip.path for sample in parsed for clip in sample.clips)
    samples = []
    for sample in parsed:
        errors = [found for clip in sample.clips if isinstance(found := clips[clip.path], UserError)]
        problems += [f"{sample.place}: {error}" for error in dict.fromkeys(errors)]
        if not errors:
            samples.append(replace(sample, messages=tuple(_probed(message, clips) for message in sample.messages)))
    return report_or_skip(location, problems, samples, skip_bad)


def parse_samples(location: str, audio_root: str | None = None) -> tuple[list[Sample], list[str]]:
    """The sound rows, whose clips have no length yet, and what is wrong with each of the others."""
    root = storage.absolute(audio_root) if audio_root else posixpath.dirname(storage.absolute(location))
    samples: dict[str, Sample] = {}
    problems = []
    for number, row in enumerate(read_table(location, _MESSAGES), 1):
        try:
            sample = _sample(row, number, root)
            if sample.id in samples:
                raise UserError(f"the id {sample.id} is also that of {samples[sample.id].place}. Change one.")
            samples[sample.id] = sample
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    return list(samples.values()), problems


def _sample(row: Row, number: int, root: str) -> Sample:
    listed = _unpacked(row.get(_AUDIO)) or []
    clips = [_clip(cell, root) for cell in (listed if isinstance(listed, list) else [listed])]
    turns = _unpacked(row.get(_MESSAGES))
    if isinstance(turns, str):
        turns = [{"role": "user", "content": turns if AUDIO_TAG in turns else AUDIO_TAG * len(clips) + turns}]
    require(
        isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns),
        'there are no messages. Give `messages` as [{"role": "user", "content": "<audio>..."}].',
    )
    messages = _messages(turns, clips, root)
    reply = messages.pop() if messages[-1].role == "assistant" else None
    require(messages and messages[-1].role == "user", "there is no turn of the user to reply to. End with one.")
    columns = {name: _plain(cell) for name, cell in row.cells.items() if name not in _MESSAGES + _AUDIO}
    return Sample(
        as_text(row.get(["id"])).strip() or str(number), tuple(messages), _reference(row, reply), columns, row.place
    )


def _messages(turns: list[dict[str, Any]], clips: list[Clip], root: str) -> list[Message]:
    """Each place for audio that names no file takes the row's next clip."""
    roles = [as_text(turn.get("role")).strip().lower() for turn in turns]
    for role in roles:
        require(role in ROLES, f"a message has the role {role!r}. Give one of {', '.join(ROLES)}.")
    contents = [list(_parts(turn.get("content"), root)) for turn in turns]
    places, waiting = sum(parts.count(None) for parts in contents), iter(clips)
    require(
        places == len(clips),
        f"the messages have {places} {AUDIO_TAG} tag{'s' * (places != 1)}, and `audios` has {len(clips)}. "
        "Give one file for each tag.",
    )
    return [
        Message(role, tuple(part or next(waiting) for part in parts))
        for role, parts in zip(roles, contents, strict=True)
    ]


def _parts(content: Any, root: str) -> Iterator[str | Clip | None]:
    """None stands for audio whose file is listed in the row."""
    if isinstance(content, str):
        for index, text in enumerate(content.split(AUDIO_TAG)):
            yield from [None] * (index > 0) + [str(text)] * bool(text)
        return
    require(isinstance(content, list), "a message has no `content`. Give a text, or a list of parts.")
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        require(kind in ("text", "audio"), f"a part of a message has the type {kind!r}. Give `text` or `audio`.")
        if kind == "audio":
            named = part.get("audio") or part.get("path") or part.get("url") or part.get("audio_url")
            yield _clip(named, root) if named else None
        else:
            require(isinstance(part.get("text"), str), "a part of the type `text` has no `text`. Fill it in.")
            yield from filter(None, [str(part["text"])])


def _reference(row: Row, reply: Message | None) -> str | None:
    reward_model = _unpacked(row.get(["reward_model"]))
    for given in (row.get(["solution"]), reward_model.get("ground_truth") if isinstance(reward_model, dict) else None):
        if given is not None:
            return as_text(given if isinstance(given, str) else _plain(given))
    if not reply:
        return None
    require(all(isinstance(part, str) for part in reply.parts), "the last reply holds audio. Give text alone there.")
    return "".join(map(str, reply.parts))


def _clip(cell: Any, root: str) -> Clip:
    name: Any = cell.get("path") if isinstance(cell, dict) else cell
    require(isinstance(name, str) and name.strip(), "an entry for audio names no file. Give its path or its URI.")
    return Clip(storage.join(root, name.strip().replace("\\", "/")), samples=0)


def _probed(message: Message, clips: dict[str, Any]) -> Message:
    return Message(message.role, tuple(clips[part.path] if isinstance(part, Clip) else part for part in message.parts))


def _unpacked(cell: Any) -> Any:
    """A CSV file holds a list or an object as JSON in one cell."""
    if not (isinstance(cell, str) and re.match(r"""\s*(\[\s*[\]{"']|\{\s*["'])""", cell)):
        return cell
    try:
        return json.loads(cell, parse_int=Number, parse_float=Number)
    except (ValueError, RecursionError) as error:
        raise UserError(f"a cell starts like JSON and is not ({error}). Write it with json.dumps.") from error


def _plain(cell: Any) -> Any:
    """The table reader keeps a number as it was written, and a reward wants its value."""
    if isinstance(cell, dict):
        return {name: _plain(value) for name, value in cell.items()}
    if isinstance(cell, list):
        return list(map(_plain, cell))
    return json.loads(cell) if isinstance(cell, Number) else cell
