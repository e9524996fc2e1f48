"""Chat rows, in the layouts of ms-swift, LLaMA-Factory, verl and transformers, through one reader with no flag."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from earwitness.data import columns, digests, storage
from earwitness.data.audio import Clip
from earwitness.data.columns import Columns, plain, unpacked
from earwitness.data.row_audio import RowAudio, audio_of
from earwitness.data.tables import Row, as_text, read_table
from earwitness.errors import UserError, report_or_skip, require
from earwitness.models.prompt import Message, clips_in
from earwitness.rl.checks import RowChecks
from earwitness.rl.prompts import ChatSettings, chat_prompt

if TYPE_CHECKING:
    from earwitness.models.family import Family

AUDIO_TAG = "<audio>"
ROLES = ("system", "user", "assistant")

_MESSAGES = ("messages", "prompt")
_AUDIO = ("audios", "audio", "audio_path")


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    """The row's `id` or, if it has none, its number from 1. One that comes again gets -2, -3, ..."""
    messages: tuple[Message, ...]
    """The prompt. It ends with the user's turn."""
    reference: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Every column but the messages, by the file's own names, for rewards. That of the audio holds whole paths."""
    place: str = field(default="", compare=False)
    source: Any = field(default=None, compare=False)
    """The row that a task made it from, if that is no chat row."""

    @property
    def clips(self) -> list[Clip]:
        return clips_in(self.messages)

    def with_clips(self, clips: Iterable[Clip]) -> "Sample":
        waiting = iter(clips)
        messages = (
            Message(message.role, tuple(next(waiting) if isinstance(part, Clip) else part for part in message.parts))
            for message in self.messages
        )
        return replace(self, messages=tuple(messages))

    def silenced(self) -> "Sample":
        return self.with_clips(clip.silenced() for clip in self.clips)

    def chat(self) -> list[dict[str, str]]:
        """The messages as TRL gives a reward its `prompts`, with a tag for each clip."""
        return [
            {"role": turn.role, "content": "".join(part if isinstance(part, str) else AUDIO_TAG for part in turn.parts)}
            for turn in self.messages
        ]


def load_samples(
    location: str,
    family: "Family | None",
    settings: ChatSettings,
    audio_root: str | None = None,
    skip_bad: bool = False,
) -> list[Sample]:
    """Raise with all the problems of the rows and their audio or, with `skip_bad`, list them and leave those out."""
    parsed, problems = parse_samples(location, audio_root)
    samples, misfits = _checks(family, settings).run(parsed)
    return report_or_skip(location, problems + misfits, samples, skip_bad)


def single_sample(text: str, audio_paths: Sequence[str], family: "Family | None", settings: ChatSettings) -> Sample:
    """One turn of the user. Its clips go where the text has tags or, if it has none, first."""
    clips = [Clip(storage.absolute(path), samples=0) for path in audio_paths]
    sample = Sample("1", (Message("user", place_clips(text, clips)),), place="--prompt with its --audio")
    samples, problems = _checks(family, settings).run([sample])
    require(samples, "\n".join(problems))
    return samples[0]


def place_clips(text: str, clips: Sequence[Clip]) -> tuple[str | Clip, ...]:
    """The clips in place of the text's tags or, if it has none, before it."""
    parts, waiting = list(_split(_with_tags(text, len(clips)))), iter(clips)
    require_a_clip_a_tag(parts.count(None), len(clips))
    return tuple(part or next(waiting) for part in parts)


def require_a_clip_a_tag(tags: int, clips: int) -> None:
    require(
        tags == clips,
        f"the text has {tags} {AUDIO_TAG} tag{'s' * (tags != 1)} for {clips} audio file{'s' * (clips != 1)}. "
        "Give one file for each tag.",
    )


def samples_digest(samples: Iterable[Sample]) -> str:
    """Of their text, their sound and every column. It stays the same wherever the audio is kept."""

    def content(sample: Sample) -> str:
        turns = [
            [turn.role, *(part if isinstance(part, str) else [part.digest] for part in turn.parts)]
            for turn in sample.messages
        ]
        own = columns.digest(columns.leave_out(sample.columns, _AUDIO))
        return digests.of_values([sample.id, turns, sample.reference, own])

    return digests.of_values(list(map(content, samples)))


def parse_samples(location: str, audio_root: str | None = None) -> tuple[list[Sample], list[str]]:
    """The sound rows, whose clips have no length yet, and what is wrong with each of the others."""
    rows, samples, problems = read_table(location, _MESSAGES), [], []
    for row, identifier, audio in zip(rows, _ids(rows), audio_of(location, rows, _AUDIO, audio_root), strict=True):
        try:
            samples.append(_sample(row, identifier, audio))
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    return samples, problems


def _checks(family: "Family | None", settings: ChatSettings) -> RowChecks[Sample]:
    return RowChecks(family, settings, lambda sample: sample.messages, chat_prompt)


def _ids(rows: Sequence[Row]) -> Iterator[str]:
    """No two are alike, and none that is made up is one that a row gives."""
    given = [as_text(row.get(["id"])).strip() for row in rows]
    reserved, taken, copies = set(given), set(), Counter[str]()
    for number, own in enumerate(given, 1):
        identifier = stem = own or str(number)
        while identifier in taken or (identifier != own and identifier in reserved):
            copies[stem] += 1
            identifier = f"{stem}-{copies[stem] + 1}"
        taken.add(identifier)
        yield identifier


def _sample(row: Row, identifier: str, audio: RowAudio) -> Sample:
    paths, turns = audio.paths(), unpacked(row.get(_MESSAGES))
    if isinstance(turns, str):
        turns = [{"role": "user", "content": _with_tags(turns, len(paths))}]
    require(
        isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns),
        'there are no messages. Give `messages` as [{"role": "user", "content": "<audio>..."}].',
    )
    messages = _messages(turns, [Clip(path, samples=0) for path in paths], audio)
    reply = messages.pop() if messages[-1].role == "assistant" else None
    require(messages and messages[-1].role == "user", "there is no turn of the user to reply to. End with one.")
    if messages[0].role != "system" and (system := as_text(row.get(["system"]))).strip():
        messages.insert(0, Message("system", (system,)))
    own = Columns.of(row, _MESSAGES, audio.as_column(paths))
    return Sample(identifier, tuple(messages), _reference(row, reply), own, row.place)


def _messages(turns: list[dict[str, Any]], clips: list[Clip], audio: RowAudio) -> list[Message]:
    """Each place for audio that names no file takes the row's next clip."""
    roles = [as_text(turn.get("role")).strip().lower() for turn in turns]
    for role in roles:
        require(role in ROLES, f"a message has the role {role!r}. Give one of {', '.join(ROLES)}.")
    contents = [list(_parts(turn.get("content"), audio)) for turn in turns]
    every_part, waiting = [part for parts in contents for part in parts], iter(clips)
    # A column may only repeat the files that the messages name.
    if None in every_part or not set(clips) <= set(every_part):
        require_a_clip_a_tag(every_part.count(None), len(clips))
    return [
        Message(role, tuple(part or next(waiting) for part in parts))
        for role, parts in zip(roles, contents, strict=True)
    ]


def _parts(content: Any, audio: RowAudio) -> Iterator[str | Clip | None]:
    """None stands for audio whose file is listed in the row."""
    if isinstance(content, str):
        yield from _split(content)
        return
    require(isinstance(content, list), "a message has no `content`. Give a text, or a list of parts.")
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        require(kind in ("text", "audio"), f"a part of a message has the type {kind!r}. Give `text` or `audio`.")
        if kind == "audio":
            named = part.get("audio") or part.get("path") or part.get("url") or part.get("audio_url")
            yield Clip(audio.path(named), samples=0) if named else None
        else:
            require(isinstance(part.get("text"), str), "a part of the type `text` has no `text`. Fill it in.")
            yield from filter(None, [str(part["text"])])


def _with_tags(text: str, clips: int) -> str:
    return text if AUDIO_TAG in text else AUDIO_TAG * clips + text


def _split(text: str) -> Iterator[str | None]:
    """None stands for a tag."""
    for index, piece in enumerate(text.split(AUDIO_TAG)):
        yield from [None] * (index > 0) + [str(piece)] * bool(piece)


def _reference(row: Row, reply: Message | None) -> str | None:
    reward_model = unpacked(row.get(["reward_model"]))
    for given in (row.get(["solution"]), reward_model.get("ground_truth") if isinstance(reward_model, dict) else None):
        if given is not None:
            return as_text(given if isinstance(given, str) else plain(given))
    if not reply:
        return None
    require(all(isinstance(part, str) for part in reply.parts), "the last reply holds audio. Give text alone there.")
    return "".join(map(str, reply.parts))
