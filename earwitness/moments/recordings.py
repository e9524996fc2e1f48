"""Finding recordings in folders and in WebDataset shards. An id only looks up what is listed there."""

import os
import posixpath
import re
import tarfile
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earwitness.data import storage
from earwitness.data.audio import AUDIO_SUFFIXES, stream
from earwitness.data.storage import Member
from earwitness.errors import UserError, require

_CLOTHO_MOMENT_ID = re.compile(r".+_\d+\.\d_\d+\.\d")


@dataclass(frozen=True)
class Recording:
    path: str
    member: str = ""
    """Its name in the shard at `path`, if it is in one."""
    offset: int = 0
    size: int = 0

    @property
    def name(self) -> str:
        return f"{self.member} in {self.path}" if self.member else self.path

    @property
    def stored(self) -> str | Member:
        return Member(self.path, self.member, self.offset, self.size) if self.member else self.path

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        return stream(self.stored, rate)


class AudioIndex:
    def __init__(self, locations: Sequence[str]) -> None:
        """Each location is a folder, searched at every depth, or one file or shard."""
        self.locations = locations
        self.recordings: list[Recording] = []
        self._named: dict[str, list[_Listed]] = defaultdict(list)
        seen = set()
        for location in locations:
            for listed in _listing(storage.absolute(location)):
                file = posixpath.basename(listed.name)
                for alias in (file, posixpath.splitext(file)[0]):
                    self._named[alias].append(listed)
                if listed.real not in seen:
                    seen.add(listed.real)
                    self.recordings.append(listed.recording)
        require(
            self.recordings,
            f"There is no audio in {', '.join(locations)}. Give a folder of audio files or .tar shards.",
        )

    @property
    def names(self) -> list[str]:
        """For each recording, its path from the folder that holds all the locations, which may therefore move."""
        files = {recording.path for recording in self.recordings}
        folders = [posixpath.dirname(path) if path in files else path for path in map(storage.absolute, self.locations)]
        levels = zip(*(folder.split("/") for folder in folders), strict=False)
        shared = "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
        paths = (f"{one.path}/{one.member}" if one.member else one.path for one in self.recordings)
        return [path.removeprefix(f"{shared}/") if shared else path for path in paths]

    def find(self, name: str) -> Recording:
        """The recording whose path ends in `name`, to which an extension may be added. Never one that is only alike."""
        found = self._ending_in(name) or self._ending_in(name.removesuffix(".mp4"))  # A video's id, and its sound.
        if not found and _CLOTHO_MOMENT_ID.fullmatch(name):  # A shard's key cannot hold its dots.
            keys = name.replace(".", "_"), name.replace(".", "")
            found = [recording for key in keys for recording in self._ending_in(key) if recording.member]
        if not found:
            file = posixpath.basename(name)
            others = self._named.get(file)
            hint = f" {others[0].recording.name} is in another folder." if others else ""
            raise UserError(
                f"there is no audio named {name} in {', '.join(self.locations)}.{hint} Add it, or fix the id."
            )
        if len(found) > 1:
            raise UserError(f"{name} could be {found[0].name} or {found[1].name}. Name its folder and extension too.")
        return found[0]

    def _ending_in(self, name: str) -> list[Recording]:
        folder, file = posixpath.split(name)
        listed = self._named.get(file, [])
        if folder:
            exact = {_real(storage.join(storage.absolute(location), folder)) for location in self.locations}
            ending = f"/{posixpath.normpath(folder)}"
            listed = [one for one in listed if posixpath.dirname(one.real) in exact] or [
                one for one in listed if posixpath.dirname(one.name).endswith(ending)
            ]
        return list({one.real: one.recording for one in reversed(listed)}.values())[::-1]


class _Listed(NamedTuple):
    name: str
    """Its whole path, in which a shard counts as no folder."""
    real: str
    """The same for every way to reach it through linked folders."""
    recording: Recording


def _listing(location: str) -> Iterator[_Listed]:
    require(storage.exists(location), f"{location} does not exist. Check the path.")
    for path, real in sorted(_files(location)):
        if path.lower().endswith(".tar"):
            for member in _members(path):
                name = f"{posixpath.dirname(path)}/{posixpath.normpath(member.name)}"
                recording = Recording(path, member.name, member.offset_data, member.size)
                yield _Listed(name, f"{real}/{member.offset_data}", recording)
        elif _is_audio(path) or path == location:
            yield _Listed(path, real, Recording(path))


def _files(location: str) -> Iterator[tuple[str, str]]:
    """Each file's path, and that path with no linked folder in it. A folder is listed once, however it is reached."""
    system, root = storage.locate(location)
    if storage.is_remote(location):
        paths = (location + path.removeprefix(root) for path in system.find(root))
        yield from ((path, path) for path in paths)
        return
    if not os.path.isdir(root):
        yield root, f"{_real(os.path.dirname(root))}/{os.path.basename(root)}"
        return
    waiting, seen = deque([root]), set(map(str, Path(_real(root)).parents))
    while waiting:
        if (real := _real(folder := waiting.popleft())) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise UserError(f"Cannot search {folder}: {error.strerror}. Check your access to it.") from error
        for entry in entries:
            if not os.path.isdir(entry):
                yield entry.path, f"{real}/{entry.name}"
            elif entry.is_symlink():
                waiting.append(entry.path)  # Last, so that a folder goes by its own name if it can.
            else:
                waiting.appendleft(entry.path)


def _members(shard: str) -> list[tarfile.TarInfo]:
    try:
        with storage.reading(shard) as file, tarfile.open(fileobj=file, mode="r:") as members:
            return [member for member in members if member.isfile() and _is_audio(member.name)]
    except tarfile.TarError as error:
        raise UserError(f"{shard} is not a whole, uncompressed tar file ({error}). Download it again.") from error


def _real(folder: str) -> str:
    return folder if storage.is_remote(folder) else os.path.realpath(folder)


def _is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES) and not posixpath.basename(name).startswith("._")  # macOS's notes.
