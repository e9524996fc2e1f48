"""The check before a retrieval job: annotation files against their recordings, with every problem at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from earwitness.data import audio_check, digests
from earwitness.data.audio_check import Checked
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query, by_recording, inspect_annotations, require_within
from earwitness.moments.recordings import AudioIndex, Recording
from earwitness.problems import load_together


class Split(NamedTuple):
    location: str
    skip_bad: bool = False


class Audio(NamedTuple):
    recording: Recording
    checked: Checked


@dataclass(frozen=True)
class CheckedSplit:
    location: str
    queries: list[Query]
    audio: dict[str, Audio]
    """By the name that the queries give. It is empty for a job that has only features."""

    @property
    def digests(self) -> dict[str, str]:
        return {name: audio.checked.digest for name, audio in self.audio.items()}

    @property
    def digest(self) -> str:
        return digests.of_values(self.digests)


def check_splits(splits: Sequence[Split], index: AudioIndex | None, need_windows: bool = False) -> list[CheckedSplit]:
    return load_together(partial(_check_split, split, index, need_windows) for split in splits)


def check_recordings(recordings: Sequence[Recording]) -> list[Audio | UserError]:
    results = audio_check.check([recording.stored for recording in recordings])
    return [
        result if isinstance(result, UserError) else Audio(recording, result)
        for recording, result in zip(recordings, results, strict=True)
    ]


def check_names(names: Iterable[str], index: AudioIndex) -> dict[str, Audio | UserError]:
    found, errors = {}, {}
    for name in names:
        try:
            found[name] = index.find(name)
        except UserError as error:
            errors[name] = error
    return dict(zip(found, check_recordings(list(found.values())), strict=True)) | errors


def leaked(train: Mapping[str, str], dev: Mapping[str, str]) -> list[str]:
    """The dev recordings whose content is also in training, under any name. Both give digests by name."""
    seen = set(train.values())
    return [name for name, digest in dev.items() if digest in seen]


def _check_split(split: Split, index: AudioIndex | None, need_windows: bool) -> CheckedSplit:
    queries, problems = inspect_annotations(split.location, need_windows)
    audio, bad = {}, set()
    groups = by_recording(queries) if index else []
    results = check_names((own[0].recording for own in groups), index) if index else {}
    for own in groups:
        result = results[own[0].recording]
        for query in own:
            try:
                if isinstance(result, UserError):
                    raise result.with_traceback(None)
                _require_length(query, own, result)
                audio[query.recording] = result
            except UserError as error:
                problems.append(f"{query.place}: {error}")
                bad.add(query.id)
    kept = [query for query in queries if query.id not in bad]
    return CheckedSplit(split.location, report_or_skip(split.location, problems, kept, split.skip_bad), audio)


def _require_length(query: Query, neighbours: Sequence[Query], audio: Audio) -> None:
    seconds, duration = audio.checked.seconds, query.duration or 0
    # Longer audio is harmless, unless it shows that the durations are those of the events.
    of_events = seconds > 1.5 * duration + 2 and all(
        len(other.windows) == 1 and other.windows[0] == (0, duration) for other in neighbours
    )
    require(
        seconds > 0.75 * duration - 1 and not of_events,
        f"{audio.recording.name} lasts {seconds:.0f} s, and its duration is given as {duration:g} s. Fix one of them.",
    )
    require_within(query, seconds)
