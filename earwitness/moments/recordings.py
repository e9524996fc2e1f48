"""Finding recordings in folders and in WebDataset shards. An id only looks up what is listed there."""

import io
import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from earwitness import storage
from earwitness.audio import Source, measure, stream
from earwitness.errors import UserError, require

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff", ".m4a")


@dataclass(frozen=True)
class Recording:
    path: str
    stamp: str = ""
    """It changes when the file does."""
    member: str = ""
    """Its name in the shard at `path`, if it is in one."""
    offset: int = 0
    size: int = 0

    def source(self) -> Source:
        if not self.member:
            return self.path
        system, path = storage.locate(self.path)
        file: Any = io.BytesIO(system.cat_file(path, self.offset, self.offset + self.size))
        file.name = f"{self.member} in {self.path}"
        return file

    def check(self) -> float | None:
        """Its seconds, or None in a shard, where opening each member would read the whole shard twice."""
        return None if self.member else float(np.divide(*measure(self.path)))

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        return stream(self.source(), rate)


class AudioIndex:
    def __init__(self, locations: Sequence[str]) -> None:
        """Each location is a folder, searched at every depth, or one file or shard."""
        self.locations = locations
        self.recordings: list[Recording] = []
        self.names: list[str] = []
        """A name that `find` takes, for each recording."""
        self._named: dict[str, dict[Recording, None]] = defaultdict(dict)
        for location in locations:
            for name, recording in _listing(storage.absolute(location)):
                self.recordings.append(recording)
                self.names.append(recording.member or recording.path)
                stem = posixpath.splitext(name)[0]
                for alias in (self.names[-1], name, stem, posixpath.basename(name), posixpath.basename(stem)):
                    self._named[alias][recording] = None
        require(
            self.recordings,
            f"There is no audio in {', '.join(locations)}. Give a folder of audio files or .tar shards.",
        )

    def find(self, name: str) -> Recording:
        # A WebDataset key cannot hold a dot, so writers drop or replace them. Video ids end in .mp4.
        spellings = [
            name,
            name.replace(".", "_"),
            name.replace(".", ""),
            name.removesuffix(".mp4"),
            posixpath.basename(name),
        ]
        found = next((list(self._named[key]) for key in spellings if key in self._named), [])
        require(found, f"there is no audio named {name} in {', '.join(self.locations)}. Add it, or fix the id.")
        if len(found) > 1:
            raise UserError(f"{name} could be {found[0].path} or {found[1].path}. Name its folder and extension too.")
        return found[0]


def _listing(location: str) -> Iterator[tuple[str, Recording]]:
    system, root = storage.locate(location)
    require(system.exists(root), f"{location} does not exist. Check the path.")
    for path, details in sorted(system.find(root, detail=True).items()):
        name = path.removeprefix(f"{root}/") if path != root else posixpath.basename(path)
        whole = location + path.removeprefix(root)
        changed = next((details[key] for key in ("mtime", "ETag", "updated", "LastModified") if key in details), "")
        stamp = f"{details['size']} {changed}"
        if _is_audio(name):
            yield name, Recording(whole, stamp)
        elif name.lower().endswith(".tar"):
            try:
                with system.open(path) as file, tarfile.open(fileobj=file, mode="r:") as shard:
                    members = [member for member in shard if member.isfile() and _is_audio(member.name)]
            except tarfile.TarError as error:
                raise UserError(
                    f"{whole} is not a whole, uncompressed tar file ({error}). Download it again."
                ) from error
            yield from ((m.name, Recording(whole, stamp, m.name, m.offset_data, m.size)) for m in members)


def _is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES) and not posixpath.basename(name).startswith("._")  # macOS's notes.
