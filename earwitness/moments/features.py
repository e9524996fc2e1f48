"""Feature files: the folders that we write, and the released layouts of the papers' data sets."""

import io
import json
import math
import posixpath
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Protocol
from urllib.parse import quote, unquote

import numpy as np

from earwitness.data import digests, storage
from earwitness.errors import UserError, require
from earwitness.moments import format_1
from earwitness.moments.annotations import ROUNDING_SECONDS, Query
from earwitness.moments.catalogue import Catalogue
from earwitness.moments.check import Audio, CheckedSplit
from earwitness.moments.encoders import Encoder

FORMAT = 2
"""Format 1 kept a recording's features under its name."""
MANIFEST = "encoder.json"
BY_CONTENT, BY_NAME, TEXTS = "recordings", "audio_features", "text_features"


@dataclass(frozen=True)
class Track:
    """A recording's features."""

    rows: np.ndarray
    row_seconds: float
    duration: float


class Features(Protocol):
    @property
    def encoder(self) -> Encoder: ...

    def track(self, query: Query) -> Track: ...

    def text(self, query: Query, text: str) -> np.ndarray:
        """[tokens, width] for `text`, which is the query's own or one of its captions."""


@dataclass(frozen=True)
class FeatureFolder:
    """Features are kept under the digest of their audio or text, so that none replaces another."""

    folder: str
    encoder: Encoder
    audio: Mapping[str, str] = field(default_factory=dict)
    """The digest of each recording, for a job that has the audio. Without it, the catalogue says."""

    @classmethod
    def create(cls, folder: str, encoder: Encoder) -> "FeatureFolder":
        folder = storage.absolute(folder)
        stored = cls.open(folder).encoder if storage.exists(f"{folder}/{MANIFEST}") else None
        if stored:
            require_encoder(encoder, stored, folder)
        else:
            taken = {BY_CONTENT, BY_NAME, TEXTS} & set(storage.names_in(folder))
            require(not taken, f"{folder} holds features with no {MANIFEST}. Choose another folder.")
        if not (stored and stored.model_digest):
            manifest = json.dumps({"format": FORMAT, **asdict(encoder)}, indent=2)
            storage.write_bytes(f"{folder}/{MANIFEST}", manifest.encode())
        return cls(folder, encoder)

    @classmethod
    def open(cls, folder: str) -> "FeatureFolder":
        return cls(storage.absolute(folder), read_encoder(storage.join(folder, MANIFEST)))

    def holding(self, splits: Sequence[CheckedSplit]) -> "FeatureFolder":
        """The same folder, in which names stand for these recordings. It remembers them for jobs with no audio."""
        Catalogue(self.folder).add(splits)
        return replace(self, audio={name: digest for split in splits for name, digest in split.digests.items()})

    def track(self, query: Query) -> Track:
        known = self.audio.get(query.recording)
        first, *others = map(self._track, [self._audio(known)] if known else self._candidates(query))
        require(
            all(_alike(first.rows, other.rows) for other in others),
            f"{self.folder} holds several recordings named {query.recording}. Give --audio, to say which one.",
        )
        return first

    def text(self, query: Query, text: str) -> np.ndarray:
        return _checked(_arrays(self._text(text), "last_hidden_state")[0], repr(text))

    def recordings(self) -> list[str]:
        files = storage.names_in(f"{self.folder}/{BY_NAME}")
        named = (unquote(file.removesuffix(".npz")) for file in files if file.endswith(".npz"))
        return sorted({*self._catalogue.names, *named})

    def has_audio(self, digest: str) -> bool:
        return storage.exists(self._audio(digest))

    def has_text(self, text: str) -> bool:
        return storage.exists(self._text(text))

    def put_audio(self, digest: str, rows: np.ndarray, seconds: float) -> None:
        _save(self._audio(digest), features=rows, seconds=seconds)

    def put_text(self, text: str, states: np.ndarray) -> None:
        _save(self._text(text), last_hidden_state=states)

    def old_stamp(self, name: str) -> str | None:
        """The size and the time of the file that format 1 encoded under this name."""
        return str(_arrays(self._named(name), "stamp")[0]) if storage.exists(self._named(name)) else None

    def adopt(self, name: str, audio: Audio) -> bool:
        """Take over the features that format 1 kept under this name, if they are surely of this audio."""
        stamp = self.old_stamp(name)
        if not (stamp and format_1.is_unchanged(audio.recording, stamp, self._named(name))):
            return False
        track = self._track(self._named(name))
        if whole := abs(track.duration - audio.checked.seconds) < 0.1:  # It misjudged the length of some MP3 files.
            self.put_audio(audio.checked.digest, track.rows, track.duration)
        return whole

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self.folder)

    def _candidates(self, query: Query) -> list[str]:
        files = [self._audio(digest) for digest in sorted(self._catalogue.candidates(query))]
        files += filter(storage.exists, [self._named(query.recording)])
        require(files, f"{self.folder} has no {query.recording}. Add it with moments_features, or fix the id.")
        return files

    def _track(self, file: str) -> Track:
        rows, seconds = _arrays(file, "features", "seconds")
        return Track(_checked(rows, file), self.encoder.row_seconds, float(seconds))

    def _audio(self, digest: str) -> str:
        return f"{self.folder}/{BY_CONTENT}/{_file_name(digest)}.npz"

    def _named(self, recording: str) -> str:
        return f"{self.folder}/{BY_NAME}/{_file_name(recording)}.npz"

    def _text(self, text: str) -> str:
        return f"{self.folder}/{TEXTS}/{digests.of_bytes(text.encode())}.npz"


class TypedQueries:
    """Stored audio features, with text that is encoded as it comes."""

    def __init__(self, stored: Features, encoder: Encoder) -> None:
        self.encoder, self.track = encoder, stored.track
        self._encode = cache(lambda text: encoder.text("cpu")([text])[0])

    def text(self, query: Query, text: str) -> np.ndarray:
        return self._encode(text)


@dataclass(frozen=True)
class ReleasedFeatures:
    """One stream or several: folders of `<id>.npz` or `<id>.npy`, or HDF5 files. Text is in `<first stream>_text`."""

    streams: tuple[str, ...]
    row_seconds: float | None
    """With None, a recording's rows share its annotated duration evenly."""

    @property
    def encoder(self) -> Encoder:
        return Encoder("files", "+".join(map(posixpath.basename, self.streams)), None, self.row_seconds or 0)

    def track(self, query: Query) -> Track:
        streams = [_checked(_read_stream(stream, query.recording), query.recording) for stream in self.streams]
        count = min(map(len, streams))
        if len(streams) > 1:
            streams = [
                rows / (np.linalg.norm(rows.astype(np.float32), axis=1, keepdims=True) + 1e-5) for rows in streams
            ]
        require(self.row_seconds or query.duration, "there is no duration to spread the rows over. Add one.")
        step = self.row_seconds or (query.duration or 0) / count
        duration = min(query.duration or math.inf, count * step)
        require(
            duration + step + ROUNDING_SECONDS >= 0.75 * count * step,
            f"the features of {query.recording} last {count * step:g} s, and its duration is {duration:g} s. "
            "Give the whole recording's length as the duration, and check --file_row_seconds.",
        )
        # Clotho-Moment has a row past the end. It goes, so that no time is stretched.
        return Track(
            np.hstack([rows[: min(count, math.ceil(duration / step - 1e-6))] for rows in streams]), step, duration
        )

    def text(self, query: Query, text: str) -> np.ndarray:
        require(text == query.text, "released text features cover one caption only. Give --audio to draw others.")
        require(query.id_from != "rows", "released text features are found by qid, and this row has none. Add it.")
        folder, name = f"{self.streams[0]}_text", _file_name(str(query.id))
        path = next(filter(storage.exists, [f"{folder}/{name}.npz"]), f"{folder}/qid{name}.npz")
        return _checked(_arrays(path, "last_hidden_state")[0], path)


def open_features(locations: Sequence[str], row_seconds: float | None) -> Features:
    """`row_seconds` is for released features; our own folders know theirs."""
    for location in locations:
        require(storage.exists(location), f"{location} does not exist. Give a folder of features.")
    if len(locations) == 1 and storage.exists(storage.join(locations[0], MANIFEST)):
        return FeatureFolder.open(locations[0])
    return ReleasedFeatures(tuple(map(storage.absolute, locations)), row_seconds)


def read_encoder(location: str) -> Encoder:
    """From a feature folder's manifest, or from a trained model's config."""
    content = storage.read_bytes(location)
    try:
        stored = json.loads(content)
        require(stored.pop("format") <= FORMAT, f"A newer Earwitness wrote {location}. Upgrade this one.")
        return Encoder(**stored.get("encoder", stored))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{location} names no encoder. Give a folder that a retrieval job wrote.") from error


def require_encoder(wanted: Encoder, found: Encoder, place: str) -> None:
    other = f"{found}, not of {wanted}" if str(found) != str(wanted) else f"{found} with other weights"
    require(not wanted.differences(found), f"{place} holds features of {other}. Give a folder for this encoder.")


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """One recording that was encoded twice differs only by rounding."""
    if first.shape != second.shape:
        return False
    error, size = (np.linalg.norm(rows, axis=1) for rows in (first.astype(np.float32) - second, np.float32(second)))
    return bool((error <= 0.01 * size).all())


def _read_stream(stream: str, recording: str) -> np.ndarray:
    recording = recording.removesuffix(".mp4")
    if stream.lower().endswith((".h5", ".hdf5")):
        import h5py

        system, path = storage.locate(stream)
        with system.open(path) as raw, h5py.File(raw) as file:
            require(recording in file, f"{stream} has no features for {recording}. Add them, or fix the id.")
            entry = file[recording]
            return (entry["c3d_features"] if isinstance(entry, h5py.Group) else entry)[()]
    plain = f"{stream}/{_file_name(recording)}.npy"
    (rows,) = _arrays(plain if storage.exists(plain) else plain.removesuffix("npy") + "npz", "features")
    return rows.reshape(len(rows), -1) if rows.ndim > 2 else rows


def _arrays(location: str, *keys: str) -> list[np.ndarray]:
    system, path = storage.locate(location)
    try:
        with system.open(path) as file:
            stored = np.load(file, allow_pickle=False)
            return [stored] if isinstance(stored, np.ndarray) else [stored[key] for key in keys]
    except FileNotFoundError as error:
        raise UserError(f"there is no {location}. Make it with moments_features, or fix the id.") from error
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {' and '.join(keys)} from {location} ({error}). Make it again.") from error


def _checked(rows: np.ndarray, name: str) -> np.ndarray:
    sound = rows.ndim == 2 and rows.size and rows.dtype.kind == "f" and np.isfinite(rows).all()
    require(sound, f"the features of {name} are not rows of finite numbers. Make them again.")
    return rows


def _save(location: str, **arrays: Any) -> None:
    file = io.BytesIO()
    np.savez(file, **arrays)
    storage.write_bytes(location, file.getvalue())


def _file_name(identifier: str) -> str:
    """No id can name a path outside its folder."""
    return "".join(quote(character, safe="") if character in "/\\%\0" else character for character in identifier)
