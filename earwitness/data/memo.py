"""Small results that later jobs reuse. Each can be worked out again, so a cache that fails only costs time."""

import json
import logging
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from earwitness.data import storage

log = logging.getLogger(__name__)

KEYS_PER_QUERY = 900
"""Older builds of SQLite take 999 parameters."""


class Memo:
    """JSON values by text keys, in the user's cache folder. Any number of threads and processes may share it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def recall(self, keys: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for start in range(0, len(keys), KEYS_PER_QUERY):
            some = keys[start : start + KEYS_PER_QUERY]
            rows = self._run(f"SELECT key, value FROM memo WHERE key IN ({','.join('?' * len(some))})", [some])
            found.update((key, json.loads(value)) for key, value in rows)
        return found

    def keep(self, values: Mapping[str, Any]) -> None:
        if values:
            self._run("REPLACE INTO memo VALUES (?, ?)", [(key, json.dumps(value)) for key, value in values.items()])

    def _run(self, statement: str, parameters: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
        """One transaction, on a connection of its own, since SQLite's cannot cross threads or forks."""
        try:
            path = storage.cache_folder("memos") / f"{self.name}.sqlite"
            with closing(sqlite3.connect(path, timeout=10)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
                return [row for each in parameters for row in database.execute(statement, each)]
        except (OSError, sqlite3.Error) as error:
            log.debug("Going on without the cache of %s: %s", self.name, error)
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    path.unlink()
            return []
