"""How format 1 knew the inputs of retrieval, so that its runs resume and its features are used again."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from earwitness.data import storage
from earwitness.moments.annotations import Query, fingerprint
from earwitness.moments.recordings import Recording


def queries_hash(queries: Iterable[Query]) -> str:
    """It made up ids after it had left out the bad queries."""
    counts: Counter[str] = Counter()
    renamed = []
    for query in queries:
        counts[query.recording] += 1
        made_up = f"{query.recording}_{counts[query.recording]}"
        renamed.append(query if query.id_from == "file" else replace(query, id=made_up))
    return fingerprint(renamed)


def clips_hash(captions: Mapping[str, Sequence[str]], background_seconds: Sequence[float]) -> str:
    return hashlib.sha256(repr([captions, background_seconds]).encode()).hexdigest()[:16]


def is_unchanged(recording: Recording, stamp: str, features: str) -> bool:
    """Whether the file is surely the one from which the `features` with this stamp were made.

    A stamp is a size and a time, which a rewrite can keep. The time of the inode's last change gives that away.
    """
    system, path = storage.locate(recording.path)
    details = system.info(path)
    changed = next((details[key] for key in ("mtime", "ETag", "updated", "LastModified") if key in details), "")
    if not changed or stamp != f"{details['size']} {changed}":
        return False
    if storage.is_remote(recording.path):
        return True
    return not storage.is_remote(features) and os.stat(path).st_ctime_ns <= os.stat(features).st_mtime_ns


def has_other_size(recording: Recording, stamp: str) -> bool:
    """A recording in a shard has the shard's stamp, which says nothing of its own size."""
    return not recording.member and stamp.partition(" ")[0] != str(storage.size(recording.path))
