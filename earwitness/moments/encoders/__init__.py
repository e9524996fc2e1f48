"""Encoders: a row of features for each stretch of a recording, and token states for a text."""

import pkgutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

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
    """The encoder's models and its pace."""

    model: str | None = field(default=None, metadata=PATH)
    """A hub id or a folder; for m2d-clap, the checkpoint file. By default, the encoder's usual one."""
    text_model: str | None = field(default=None, metadata=PATH)
    """A hub id or a folder, for an encoder whose text model is separate."""
    row_seconds: float = 1.0
    """The audio in one row of features."""

    def __post_init__(self) -> None:
        require(0.25 <= self.row_seconds <= 10, "encoding.row_seconds must be from 0.25 to 10.")


@dataclass(frozen=True)
class Encoder:
    """All that decides the features. A feature folder and a trained model each remember theirs."""

    name: str
    model: str
    text_model: str | None
    row_seconds: float

    @classmethod
    def choose(cls, name: EncoderName, settings: Encoding) -> "Encoder":
        model, text_model = settings.model or _DEFAULTS[name][0], settings.text_model or _DEFAULTS[name][1]
        if model is None:
            raise UserError("Give --encoding.model: M2D-CLAP's checkpoint, which its licence does not let us fetch.")
        return cls(name, model, text_model, settings.row_seconds)

    @property
    def identity(self) -> str:
        """A model's folder may have moved, so only the last two parts of a path count."""
        models = ("/".join(name.split("/")[-2:]) for name in (self.model, self.text_model) if name)
        return f"{self.name} ({', '.join(models)}; {self.row_seconds:g} s a row)"

    def audio(self, device: str) -> "AudioEncoder":
        return self._load(0, device)

    def text(self, device: str) -> "TextEncoder":
        return self._load(1, device)

    def _load(self, side: int, device: str) -> Any:
        try:
            return pkgutil.resolve_name(f"{__name__}.{_CLASSES[self.name][side]}")(self, device)
        except (OSError, ValueError) as error:
            raise UserError(
                f"The {self.name} encoder cannot load: {' '.join(str(error).split())[:300]}\n"
                "Check --encoding.model and --encoding.text_model, or choose another --encoder."
            ) from error
