"""The check before a job. It decodes whole files, so it finds whatever would fail later, and it does so once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from earwitness.data import digests, storage
from earwitness.data.memo import Memo
from earwitness.data.processes import ProcessPool
from earwitness.data.storage import Member as Member
from earwitness.errors import UserError

VERSION = 1
"""Raise it when the decoder's lengths, or what it refuses, change."""

_LENGTHS = Memo(f"audio-{VERSION}")


@dataclass(frozen=True, slots=True)
class Checked:
    digest: str
    frames: int
    rate: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


def check(sources: Sequence[storage.Stored]) -> list[Checked | UserError]:
    """A result for each source. Content that passed in an earlier job, under any name, is not decoded again."""
    distinct = list(dict.fromkeys(sources))
    results: dict[storage.Stored, Checked | UserError] = {}
    # A store is waited for, which threads can do together. Local files keep a core busy, and threads share one lock.
    pool = ThreadPoolExecutor(digests.REMOTE_THREADS) if any(map(storage.is_remote, distinct)) else ProcessPool()
    with pool, tqdm(desc="Checking audio", total=len(distinct), delay=2) as bar:
        for start in range(0, len(distinct), digests.BATCH):
            batch = distinct[start : start + digests.BATCH]
            results.update(zip(batch, _check_batch(batch, pool, bar), strict=True))
    return [results[source] for source in sources]


def count_frames(source: storage.Source) -> tuple[int, int]:
    """Frames and rate."""
    from earwitness.data.decoder import decoding

    with decoding(source) as decoder:
        return sum(second.shape[1] for second in decoder.seconds()), decoder.rate


def _check_batch(sources: Sequence[storage.Stored], pool: Any, bar: tqdm) -> list[Checked | UserError]:
    found = dict(zip(sources, digests.of_files_or_errors(sources), strict=True))
    readable = {source: digest for source, digest in found.items() if isinstance(digest, str)}
    lengths = _LENGTHS.recall(list(readable.values()))
    new = [source for source, digest in readable.items() if digest not in lengths]
    bar.update(len(sources) - len(new))
    passed = {}
    for source, length in zip(new, pool.map(_frames_or_error, new), strict=True):
        if isinstance(length, UserError):
            found[source] = length  # It is not remembered: the cause may be a store that did not answer.
        else:
            passed[readable[source]] = length
        bar.update()
    _LENGTHS.keep(passed)
    lengths |= passed
    return [Checked(each, *lengths[each]) if isinstance(each, str) else each for each in found.values()]


def _frames_or_error(source: storage.Stored) -> tuple[int, int] | UserError:
    try:
        return count_frames(source)
    except UserError as error:
        return error
