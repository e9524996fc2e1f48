"""Which analyzer serves a route, and how to load it. Their libraries are imported only in their own actors."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from earwitness.audio import Clip
from earwitness.errors import UserError
from earwitness.tagger.routing import Route
from earwitness.tagger.settings import Analyzers

Finding = dict[str, Any]
"""What an analyzer measured, as JSON."""


@dataclass(frozen=True)
class Request:
    clip: Clip
    captions: tuple[str, ...] = ()
    """What CLAP compares the clip with. The other analyzers take none."""


class Analyzer(Protocol):
    def __call__(self, waveforms: Sequence[np.ndarray], captions: Sequence[tuple[str, ...]]) -> list[Finding]: ...


@dataclass(frozen=True)
class Spec:
    name: str
    target: str
    routes: tuple[Route, ...]
    model: str = ""

    def load(self, device: str) -> Analyzer:
        try:
            return pkgutil.resolve_name(f"earwitness.tagger.{self.target}")(self.model, device)
        except Exception as error:  # Four libraries fail here in a dozen ways, and the remedies are the same.
            if isinstance(error, ImportError):
                remedy = "Install it with `uv sync --extra tagger`"
            else:
                remedy = (
                    f"If it is gated, accept its terms at https://huggingface.co/{self.model} and set HF_TOKEN. "
                    f"Or give another with --analyzers.{self.name}"
                )
            raise UserError(
                f"The {self.name} analyzer cannot load {self.model}: {' '.join(str(error).split())[:300]}\n"
                f"{remedy}, or leave its questions without evidence: --analyzers.without {' '.join(self.routes)}"
            ) from error


def specs(settings: Analyzers) -> dict[Route, Spec]:
    every = (
        Spec("voices", "voices:Voices", ("same_speaker",), settings.voices),
        Spec("diarizer", "turns:Turns", ("speaker_turns",), settings.diarizer),
        Spec("clap", "clap:Clap", ("background_scene", "music_detail"), settings.clap),
        Spec("whisper", "prosody:Prosody", ("prosody",), settings.whisper),
        Spec("pauses", "pauses:Pauses", ("silence",)),
    )
    return {route: spec for spec in every for route in spec.routes}


def analyze(analyzer: Analyzer, requests: Sequence[Request]) -> list[Finding]:
    return analyzer([request.clip.load() for request in requests], [request.captions for request in requests])
