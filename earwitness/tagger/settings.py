"""The tagger's settings."""

from dataclasses import dataclass, field

from earwitness.errors import require
from earwitness.settings import FREE
from earwitness.tagger.routing import ROUTES, Route


@dataclass(frozen=True)
class Analyzers:
    """What --tagger runs. Each model is a hub id or a folder."""

    without: tuple[Route, ...] = ()
    """Routes to leave out. Their questions get no evidence."""
    whisper: str = "openai/whisper-small"
    """Word times, for prosody."""
    diarizer: str = "pyannote/speaker-diarization-community-1"
    """Speaker turns. It is gated: accept its terms on the hub, and set HF_TOKEN."""
    voices: str = "speechbrain/spkrec-ecapa-voxceleb"
    """Speaker embeddings, for the same-speaker route."""
    clap: str = "laion/clap-htsat-unfused"
    """Audio-text matching, for music and for scenes."""
    actors: int = field(default=1, metadata=FREE)
    """For each analyzer that is needed."""
    cache: str | None = field(default=None, metadata=FREE)
    """A folder or URI for findings, which runs share. By default, ~/.cache/earwitness/findings."""

    def __post_init__(self) -> None:
        require(self.actors >= 1, "analyzers.actors must be 1 or more.")
        require(set(self.without) <= set(ROUTES), f"analyzers.without takes routes from {', '.join(ROUTES)}.")
