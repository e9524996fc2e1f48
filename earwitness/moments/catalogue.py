"""Which sound a recording's name stands for in a feature folder, where several sets may use one name."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from earwitness.data import digests, storage
from earwitness.data.tables import json_lines
from earwitness.errors import UserError
from earwitness.moments.annotations import Query
from earwitness.moments.check import CheckedSplit

FOLDER = "names"


class Entry(NamedTuple):
    name: str
    query: str
    """A digest of a query that was asked of it."""
    origin: str
    """A digest of the place that it was read from. A later entry from there replaces this one."""
    audio: str
    """The digest of its content."""


class Catalogue:
    """Each job that has something to add writes a file of its own, so that jobs side by side lose nothing."""

    def __init__(self, features: str) -> None:
        self.folder = f"{features}/{FOLDER}"
        self._named: dict[str, list[Entry]] = defaultdict(list)
        for file in storage.names_in(self.folder):
            if file.endswith(".jsonl") and not file.startswith("."):
                self._keep(_entries(f"{self.folder}/{file}"))

    @property
    def names(self) -> list[str]:
        return list(self._named)

    def add(self, splits: Iterable[CheckedSplit]) -> None:
        entries = []
        for split in splits:
            for query in split.queries:
                recording, checked = split.audio[query.recording]
                entry = Entry(query.recording, _digest(query), digests.of_values(recording.name), checked.digest)
                if _latest(self._entries_of(query)).get(entry.origin) != entry.audio:
                    entries.append(entry)
        if entries:
            file = f"{self.folder}/{time.time_ns()}-{uuid.uuid4().hex}.jsonl"
            storage.write_bytes(file, json_lines(entry._asdict() for entry in entries))
            self._keep(entries)

    def candidates(self, query: Query) -> set[str]:
        """The digests that its recording may have. The sound that was encoded for this very query comes first."""
        return set(_latest(self._entries_of(query) or self._named.get(query.recording, [])).values())

    def _entries_of(self, query: Query) -> list[Entry]:
        digest = _digest(query)
        return [entry for entry in self._named.get(query.recording, []) if entry.query == digest]

    def _keep(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._named[entry.name].append(entry)


def _entries(location: str) -> list[Entry]:
    try:
        return [Entry(**json.loads(line)) for line in storage.read_bytes(location).splitlines()]
    except (ValueError, TypeError) as error:
        raise UserError(f"{location} is damaged. Remove it, and run moments_features again.") from error


def _latest(entries: Iterable[Entry]) -> dict[str, str]:
    return {entry.origin: entry.audio for entry in entries}


def _digest(query: Query) -> str:
    return digests.of_values([query.text, sorted((float(start), float(end)) for start, end in query.windows)])
