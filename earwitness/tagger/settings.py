"""The tagger's settings."""

from dataclasses import dataclass, field

from earwitness.errors import require
from earwitness.settings import FREE, OUTPUT, PATH
from earwitness.tagger.routing import ROUTES, Route


@dataclass(frozen=True)
class Analyzers:
    """What --tagger runs. Each model is a hub id or a folder."""

    without: tuple[Route, ...] = ()
    """Routes to leave out. Their questions get no evidence."""
    whisper: str = field(default="openai/whisper-small", metadata=PATH)
    """The Whisper model that finds when each word is spoken, for questions about prosody."""
    diarizer: str = field(default="pyannote/speaker-diarization-community-1", metadata=PATH)
    """The pyannote pipeline that finds speaker turns. It is gated: accept its terms on the hub, and set HF_TOKEN."""
    voices: str = field(default="speechbrain/spkrec-ecapa-voxceleb", metadata=PATH)
    """The SpeechBrain model that compares voices, for questions about whether speakers are the same."""
    clap: str = field(default="laion/clap-htsat-unfused", metadata=PATH)
    """The CLAP model that matches audio with text, for questions about music and scenes."""
    actors: int = field(default=1, metadata=FREE)
    """The number of processes for each analyzer that is needed."""
    cache: str | None = field(default=None, metadata=OUTPUT)
    """A folder or URI for findings, which runs share. By default, ~/.cache/earwitness/findings."""

    def __post_init__(self) -> None:
        require(self.actors >= 1, "analyzers.actors must be 1 or more.")
        require(set(self.without) <= set(ROUTES), f"analyzers.without takes routes from {', '.join(ROUTES)}.")
