"""An input is known by its content. Runs, feature folders and caches all use this one digest of it."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from earwitness.data import storage
from earwitness.data.memo import Memo
from earwitness.errors import UserError

LENGTH = 32
"""A digest is this many hexadecimal digits from the start of a SHA-256."""
BLOCK_BYTES = 1 << 20
BATCH = 1024
"""Files that are looked up, and remembered, together."""
LOCAL_THREADS, REMOTE_THREADS = 4, 32

_FILES = Memo("digests")


def of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:LENGTH]


def of_values(values: Any) -> str:
    """Of anything that JSON can hold. The order of a mapping's keys does not count."""
    return of_bytes(json.dumps(values, sort_keys=True).encode())


def of_file(location: storage.Stored) -> str:
    return of_files([location])[0]


def of_files(locations: Sequence[storage.Stored]) -> list[str]:
    digests = []
    for digest in of_files_or_errors(locations):
        if isinstance(digest, UserError):
            raise digest
        digests.append(digest)
    return digests


def of_files_or_errors(locations: Sequence[storage.Stored]) -> list[str | UserError]:
    """A file is read only if it has changed since a job of this user last read it."""
    batches = (locations[start : start + BATCH] for start in range(0, len(locations), BATCH))
    return [digest for batch in batches for digest in _of_batch(batch)]


def _of_batch(locations: Sequence[storage.Stored]) -> list[str | UserError]:
    remote = any(map(storage.is_remote, locations))
    with ThreadPoolExecutor(REMOTE_THREADS if remote else LOCAL_THREADS) as pool:
        versions = dict(zip(locations, (pool.map if remote else map)(storage.version, locations), strict=True))
        known = _FILES.recall([version for version in versions.values() if version])
        new = [location for location, version in versions.items() if version not in known]
        read = dict(zip(new, pool.map(_read, new, map(versions.get, new)), strict=True))
    _FILES.keep({version: digest for digest, version in read.values() if version})
    return [read[location][0] if location in read else known[str(versions[location])] for location in locations]


def _read(location: storage.Stored, version: str | None) -> tuple[str | UserError, str | None]:
    """The digest, and the version that it stands for: none if the file changed while it was read."""
    digest = hashlib.sha256()
    try:
        with storage.reading(location) as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
    except UserError as error:
        return error, None
    return digest.hexdigest()[:LENGTH], version if version and version == storage.version(location) else None
