"""Which analyzer serves a route, and how to load it. Their libraries are imported only in their own actors."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.tagger.routing import Route
from earwitness.tagger.settings import Analyzers
from earwitness.tagger.versions import Version, find_version

Finding = dict[str, Any]
"""What an analyzer measured, as JSON."""


@dataclass(frozen=True)
class Request:
    clip: Clip
    captions: tuple[str, ...] = ()
    """What CLAP compares the clip with. The other analyzers take none."""


class Analyzer(Protocol):
    """It loads each clip itself, at the rate of its own model."""

    def __call__(self, requests: Sequence[Request]) -> list[Finding]: ...


@dataclass(frozen=True)
class Spec:
    name: str
    target: str
    routes: tuple[Route, ...]
    model: str = ""
    """A hub id or a folder. It is empty if the weights ship in a package."""
    config_file: str = ""
    """A file that every model of this kind has."""
    version: Version = field(default_factory=Version)

    def pinned(self) -> "Spec":
        """With the model as it is now, so that every actor and the cache mean the same weights."""
        return replace(self, version=find_version(self.model, self.config_file)) if self.model else self

    def load(self, device: str) -> Analyzer:
        if self.version.problem:
            raise self._cannot_load(self.version.problem)
        try:
            build = pkgutil.resolve_name(f"earwitness.tagger.{self.target}")
            return build(self.model, device, self.version.revision) if self.model else build()
        except ImportError as error:
            raise self._cannot_load(str(error), "Install it with `uv sync --extra tagger`") from error
        except Exception as error:  # Five libraries fail here in a dozen ways, and the remedies are the same.
            raise self._cannot_load(str(error)) from error

    def _cannot_load(self, cause: str, remedy: str = "") -> UserError:
        if not remedy and self.model:
            remedy = (
                "If it is a gated model, accept its terms on the Hugging Face hub and set HF_TOKEN. "
                f"Or give another with --analyzers.{self.name}"
            )
        return UserError(
            f"The {self.name} analyzer cannot load {self.model or 'its model'}: {' '.join(cause.split())[:300]}\n"
            f"{remedy or 'Install it again'}, or leave its questions without evidence: "
            f"--analyzers.without {' '.join(self.routes)}"
        )


def specs(settings: Analyzers) -> dict[Route, Spec]:
    every = (
        Spec("voices", "voices:Voices", ("same_speaker",), settings.voices, "hyperparams.yaml"),
        Spec("diarizer", "turns:Turns", ("speaker_turns",), settings.diarizer, "config.yaml"),
        Spec("clap", "clap:Clap", ("background_scene", "music_detail"), settings.clap, "config.json"),
        Spec("whisper", "prosody:Prosody", ("prosody",), settings.whisper, "config.json"),
        Spec("pauses", "pauses:Pauses", ("silence",)),
    )
    return {route: spec for spec in every for route in spec.routes}


def analyze(analyzer: Analyzer, requests: Sequence[Request]) -> list[Finding]:
    return analyzer(requests)
