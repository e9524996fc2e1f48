"""Files by local path or fsspec URI. A file that we write appears whole or not at all."""

import hashlib
import io
import os
import posixpath
import stat
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from filelock import FileLock

from earwitness.errors import UserError, require, without_secrets

SETTLED_SECONDS = 2
"""The coarsest tick of a file system's clock. A second write within one tick leaves the file's times as they were."""


@dataclass(frozen=True, slots=True)
class Member:
    """A file inside an uncompressed tar shard."""

    shard: str
    name: str
    offset: int
    size: int

    def open(self) -> BinaryIO:
        system, path = locate(self.shard)
        with _reaching(self.shard):
            file: Any = io.BytesIO(system.cat_file(path, self.offset, self.offset + self.size))
        file.name = name_of(self)
        return file


Stored = str | Member
"""A path, a URI, or a member of a shard."""
Source = Stored | BinaryIO
"""An open file needs a `name`."""


def name_of(source: Source) -> str:
    if isinstance(source, Member):
        return f"{source.name} in {source.shard}"
    return source if isinstance(source, str) else source.name


def is_remote(stored: Stored) -> bool:
    location = stored if isinstance(stored, str) else stored.shard
    return "://" in location and not location.startswith("file://")


def absolute(location: str) -> str:
    if is_remote(location):
        return location.rstrip("/")
    return os.path.abspath(os.path.expanduser(location.removeprefix("file://")))


def join(folder: str, name: str) -> str:
    """`name` looked up from `folder`, unless it is absolute already."""
    if is_remote(name) or name.startswith(("file://", "~/")):
        return absolute(name)
    if not is_remote(folder) or name.startswith("/"):
        return os.path.abspath(os.path.join(folder, name))
    protocol, _, path = folder.partition("://")
    return f"{protocol}://{posixpath.normpath(posixpath.join(path, name))}"


def locate(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """A file system and a path on it. Unlike `fsspec.open`, this never reads `[` or `*` as a pattern."""
    if not is_remote(location):
        return fsspec.filesystem("file"), absolute(location)
    try:
        return fsspec.url_to_fs(location, use_listings_cache=False)  # Other nodes write there too.
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open {location}: {error}") from error


def exists(location: str) -> bool:
    system, path = locate(location)
    with _reaching(location):
        return system.exists(path)


def size(location: str) -> int:
    """0 for what is no file, so that reading it gives the error."""
    system, path = locate(location)
    with _reaching(location):
        return (system.size(path) or 0) if system.isfile(path) else 0


def names_in(folder: str) -> list[str]:
    system, path = locate(folder)
    with _reaching(folder):
        entries = system.ls(path, detail=False) if system.isdir(path) else []
    return sorted(posixpath.basename(entry.rstrip("/")) for entry in entries)


def file_in(location: str, name: str) -> str:
    """`location` itself or, if it is a folder, its file `name`."""
    return f"{location}/{name}" if names_in(location) else location


def digest(location: str) -> str:
    return hashlib.sha256(read_bytes(location)).hexdigest()[:16]


def version(location: Stored) -> str | None:
    """A text that stands for one file's present content, and is found without reading it. None if there is no such."""
    if isinstance(location, Member):
        return (shard := version(location.shard)) and f"{shard} {location.offset} {location.size}"
    try:
        if is_remote(location):
            system, path = locate(location)
            # A web server makes its ETag from a size and a time, which a rewrite can keep.
            details = {} if location.startswith("http") else system.info(path)
            tag = details.get("ETag") or details.get("etag")
            return ascii([without_secrets(location), details["size"], tag]) if tag else None
        path = absolute(location)
        found = os.stat(path)
    except Exception:  # Reading the file gives the message.
        return None
    # A program can restore the time of modification, but not that of the inode's last change.
    settled = time.time() - found.st_ctime > SETTLED_SECONDS
    return f"{path!a} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}" if settled else None


@contextmanager
def reading(source: Source) -> Iterator[BinaryIO]:
    """The source as a file, at its start."""
    if not isinstance(source, Stored):
        source.seek(0)
        yield source
        return
    with _reaching(name_of(source)), source.open() if isinstance(source, Member) else _open(source) as file:
        yield file


def _open(location: str) -> BinaryIO:
    try:
        if is_remote(location):
            system, path = locate(location)
            return system.open(path)
        path = absolute(location)
        # Opening a pipe can block for ever, and a device may have no end.
        require(stat.S_ISREG(os.stat(path).st_mode), f"cannot open {location}: it is not a file. Fix the path.")
        return open(path, "rb")
    except OSError as error:
        raise UserError(f"cannot open {location}: {error.strerror or 'not found'}. Fix the path.") from error


def read_bytes(location: str) -> bytes:
    system, path = locate(location)
    with _reaching(location):
        try:
            return system.cat_file(path)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            raise UserError(f"Cannot read {location}: {error.strerror or 'not found'}. Check the path.") from error


def write_bytes(location: str, content: bytes) -> None:
    system, path = locate(location)
    if is_remote(location):
        with _reaching(location):
            system.pipe_file(path, content)  # An object store shows an object only once it is complete.
        return
    target = Path(path)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise


@contextmanager
def writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {target}: {error.strerror}. Earlier files are intact; fix that and run again."
        ) from error


def remove(location: str) -> None:
    system, path = locate(location)
    system.rm_file(path)


def cache_folder(kind: str) -> Path:
    """Only this user can enter it, since it holds copies of their data and what was found in it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "earwitness", kind)
    for level in (folder.parent, folder):
        level.mkdir(0o700, parents=True, exist_ok=True)
        if level.stat().st_mode & 0o077:
            level.chmod(0o700)
    return folder


def local_folder(location: str) -> Path:
    """The folder itself or, for a URI, this machine's copy of the files in it."""
    system, path = locate(location)
    if not is_remote(location):
        return Path(path)
    files = sorted(entry["name"] for entry in system.ls(path, detail=True) if entry["type"] == "file")
    version = hashlib.sha256(repr([(name, system.ukey(name)) for name in files]).encode()).hexdigest()
    copy = cache_folder("folders") / version[:32]
    with FileLock(f"{copy}.lock"):
        if not copy.exists():
            partial = Path(tempfile.mkdtemp(dir=copy.parent))
            for name in files:
                system.get_file(name, str(partial / posixpath.basename(name)))
            partial.rename(copy)
    return copy


@contextmanager
def _reaching(location: str) -> Iterator[None]:
    """Each store's client has exceptions of its own, such as botocore's for missing credentials."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot reach {location}: {error}. Check the address and your access to it.") from error
