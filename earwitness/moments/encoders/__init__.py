"""Encoders: a row of features for each segment of a recording, and token states for a text."""

import os
import pkgutil
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from earwitness.data import digests
from earwitness.errors import UserError, require
from earwitness.settings import PATH

if TYPE_CHECKING:
    from earwitness.moments.encoders.base import AudioEncoder, TextEncoder

EncoderName = Literal["clap", "m2d-clap", "whisper"]
_CLASSES = {
    "clap": ("clap:ClapAudio", "clap:ClapText"),
    "whisper": ("whisper:WhisperAudio", "base:TextEncoder"),
    "m2d-clap": ("m2d:M2dAudio", "m2d:M2dText"),
}
_DEFAULTS = {
    "clap": ("laion/clap-htsat-unfused", None),
    "whisper": ("openai/whisper-tiny", "sentence-transformers/all-MiniLM-L6-v2"),
    "m2d-clap": (None, None),
}


@dataclass(frozen=True)
class Encoding:
    """The encoder's models, and how much audio one row of features covers."""

    model: str | None = field(default=None, metadata=PATH)
    """The audio model, as a hub id, a folder or m2d-clap's checkpoint file. By default, the encoder's usual one."""
    text_model: str | None = field(default=None, metadata=PATH)
    """The text model, as a hub id or a folder, for an encoder that has none of its own."""
    row_seconds: float = 1.0
    """The seconds of audio that one row of features covers."""

    def __post_init__(self) -> None:
        require(0.25 <= self.row_seconds <= 10, "encoding.row_seconds must be from 0.25 to 10.")


@dataclass(frozen=True)
class Encoder:
    """All that decides the features. A feature folder and a trained model each remember theirs."""

    name: str
    model: str
    text_model: str | None
    row_seconds: float
    model_digest: str | None = None
    """Format 1 has no digests, and nor have released features."""
    text_model_digest: str | None = None

    @classmethod
    def choose(cls, name: EncoderName, settings: Encoding) -> "Encoder":
        model, text_model = settings.model or _DEFAULTS[name][0], settings.text_model or _DEFAULTS[name][1]
        if model is None:
            raise UserError("Give --encoding.model: M2D-CLAP's checkpoint, which its licence does not let us fetch.")
        return cls(name, model, text_model, settings.row_seconds).as_it_is_now()

    def as_it_is_now(self) -> "Encoder":
        text_digest = self.text_model and model_digest(self.text_model)
        return replace(self, model_digest=model_digest(self.model), text_model_digest=text_digest)

    def moved_to(self, settings: Encoding) -> "Encoder":
        """With the settings' path for each model that is the same as its own."""
        model, text_model = settings.model or self.model, settings.text_model or self.text_model
        other = replace(self, model=model, text_model=text_model).as_it_is_now().differences(self)
        return replace(
            self,
            model=self.model if "encoding.model" in other else model,
            text_model=self.text_model if "encoding.text_model" in other else text_model,
        )

    def __str__(self) -> str:
        models = (_short(name) for name in (self.model, self.text_model) if name)
        return f"{self.name} ({', '.join(models)}; {self.row_seconds:g} s a row)"

    def differences(self, other: "Encoder") -> list[str]:
        """The settings in which they differ. A model that has moved is the same one."""

        def same(field: str) -> bool:
            names, known = ([getattr(each, key) for each in (self, other)] for key in (field, f"{field}_digest"))
            return len(set(known if all(known) else (name and _short(name) for name in names))) == 1

        agreement = {
            "encoder": self.name == other.name,
            "encoding.model": same("model"),
            "encoding.text_model": same("text_model"),
            "encoding.row_seconds": self.row_seconds == other.row_seconds,
        }
        return [name for name, agrees in agreement.items() if not agrees]

    def audio(self, device: str) -> "AudioEncoder":
        return self._load(0, device)

    def text(self, device: str) -> "TextEncoder":
        return self._load(1, device)

    def _load(self, side: int, device: str) -> Any:
        require_unchanged(self.model, self.model_digest)
        if side and self.text_model:
            require_unchanged(self.text_model, self.text_model_digest)
        try:
            return pkgutil.resolve_name(f"{__name__}.{_CLASSES[self.name][side]}")(self, device)
        except (OSError, ValueError) as error:
            raise UserError(
                f"The {self.name} encoder cannot load: {' '.join(str(error).split())[:300]}\n"
                "Check --encoding.model and --encoding.text_model, or choose another --encoder."
            ) from error


def model_digest(name: str) -> str:
    """Of a checkpoint, or of the files in a model's folder. A hub id stands for itself."""
    if not os.path.isdir(name):
        return digests.of_file(name) if os.path.isfile(name) else name
    files = [entry for entry in os.scandir(name) if entry.is_file() and not entry.name.startswith((".", "README"))]
    found = digests.of_files([entry.path for entry in files])
    return digests.of_values({entry.name: digest for entry, digest in zip(files, found, strict=True)})


def require_unchanged(name: str, digest: str | None) -> None:
    """A model that is missing gets its loader's message."""
    require(
        not (digest and os.path.exists(name)) or model_digest(name) == digest,
        f"{name} has changed since features or a model were made with it. Restore it, or make those again.",
    )


def _short(name: str) -> str:
    """All that format 1 compared of a model's path, since the folder may have moved."""
    return "/".join(name.split("/")[-2:])
