"""Feature files: the folders that we write, and the released layouts of the papers' data sets."""

import hashlib
import io
import json
import math
import posixpath
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Protocol
from urllib.parse import quote, unquote

import numpy as np

from earwitness import storage
from earwitness.errors import UserError, require
from earwitness.moments.annotations import Query
from earwitness.moments.encoders import Encoder

FORMAT = 1
MANIFEST = "encoder.json"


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
    folder: str
    encoder: Encoder

    @classmethod
    def create(cls, folder: str, encoder: Encoder) -> "FeatureFolder":
        folder = storage.absolute(folder)
        if storage.exists(f"{folder}/{MANIFEST}"):
            require_encoder(encoder, cls.open(folder).encoder, folder)
        else:
            taken = {"audio_features", "text_features"} & set(storage.names_in(folder))
            require(not taken, f"{folder} holds features with no {MANIFEST}. Choose another folder.")
            storage.write_bytes(
                f"{folder}/{MANIFEST}", json.dumps({"format": FORMAT, **asdict(encoder)}, indent=2).encode()
            )
        return cls(folder, encoder)

    @classmethod
    def open(cls, folder: str) -> "FeatureFolder":
        stored = json.loads(storage.read_bytes(storage.join(folder, MANIFEST)))
        require(stored.pop("format") <= FORMAT, f"A newer Earwitness wrote {folder}. Upgrade this one.")
        return cls(storage.absolute(folder), Encoder(**stored))

    def track(self, query: Query) -> Track:
        stored = _arrays(self._audio(query.recording), "features", "seconds")
        return Track(_checked(stored[0], query.recording), self.encoder.row_seconds, float(stored[1]))

    def text(self, query: Query, text: str) -> np.ndarray:
        return _checked(_arrays(self._text(text), "last_hidden_state")[0], repr(text))

    def recordings(self) -> list[str]:
        names = storage.names_in(f"{self.folder}/audio_features")
        return [unquote(name.removesuffix(".npz")) for name in names if name.endswith(".npz")]

    def has_audio(self, recording: str, stamp: str) -> bool:
        return storage.exists(path := self._audio(recording)) and str(_arrays(path, "stamp")[0]) == stamp

    def has_text(self, text: str) -> bool:
        return storage.exists(self._text(text))

    def put_audio(self, recording: str, stamp: str, rows: np.ndarray, seconds: float) -> None:
        _save(self._audio(recording), features=rows, seconds=seconds, stamp=stamp)

    def put_text(self, text: str, states: np.ndarray) -> None:
        _save(self._text(text), last_hidden_state=states)

    def _audio(self, recording: str) -> str:
        return f"{self.folder}/audio_features/{_file_name(recording)}.npz"

    def _text(self, text: str) -> str:
        return f"{self.folder}/text_features/{hashlib.sha256(text.encode()).hexdigest()[:32]}.npz"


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
    """None spreads a recording's rows evenly over its annotated duration."""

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
        # Clotho-Moment has a row past the end. It goes, so that no time is stretched.
        return Track(
            np.hstack([rows[: min(count, math.ceil(duration / step - 1e-6))] for rows in streams]), step, duration
        )

    def text(self, query: Query, text: str) -> np.ndarray:
        require(text == query.text, "released text features cover one caption only. Give --audio to draw others.")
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


def require_encoder(wanted: Encoder, found: Encoder, place: str) -> None:
    require(
        wanted.identity == found.identity,
        f"{place} holds features of {found.identity}, not of {wanted.identity}. Give a folder for that one.",
    )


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
