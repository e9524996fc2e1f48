#!/usr/bin/env python
"""Have a model reply to one prompt about some audio, or to every row of a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from earwitness.errors import require
from earwitness.models.engine import Sampling
from earwitness.rl.prompts import ChatSettings
from earwitness.settings import INPUT, OUTPUT
from jobs.cli import flag_names, launch, parse
from trainers.settings import InferenceSettings


@dataclass(frozen=True, kw_only=True)
class GenerateSettings(InferenceSettings):
    audio: list[str] = field(default_factory=list, metadata=INPUT)
    """The clips for --prompt. They go before its text, or where it has <audio> tags."""
    prompt: str | None = None
    """What to ask. The reply is printed."""
    data: str | None = field(default=None, metadata=INPUT)
    """A file of chat rows, instead of --prompt. The replies go to --out."""
    out: str = field(default="runs/generate", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    temperature: float = 0.0
    """The sampling temperature. At 0, the likeliest token is taken."""
    top_k: int = 0
    """Draw from this many of the likeliest tokens; 0 draws from all."""
    top_p: float = 1.0
    """Draw from the fewest tokens that hold this much probability."""
    chat: ChatSettings = field(default_factory=ChatSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        require((self.prompt is None) != (self.data is None), "Give either --prompt, with any --audio, or --data.")

    def unused(self) -> dict[str, str]:
        unused = super().unused() | ({} if self.temperature else dict.fromkeys(("top_k", "top_p"), "at temperature 0"))
        if self.data:
            return unused | {"audio": "with --data, whose rows name their own"}
        names = [f"compute.{own.name}" for own in fields(self.compute) if own.name not in ("device", "dtype")]
        names += ["audio_root", "engines"]
        if self.compute.engine == "transformers":
            names.remove("compute.engine")
        return unused | dict.fromkeys(names, "with --prompt, which the transformers engine answers in this process")

    @property
    def sampling(self) -> Sampling:
        return Sampling(1, self.max_tokens, self.temperature, self.top_k, self.top_p)


def main(arguments: Sequence[str]) -> None:
    settings = parse(GenerateSettings, arguments, __doc__)
    require(settings.data or "out" not in flag_names(arguments), "--out has no effect with --prompt. Leave it out.")

    from trainers.replying import Replying

    replying = Replying(settings, settings.chat, settings.sampling)
    if settings.data:
        summary = replying.to_file(settings.data)
        print(f"{summary['rows']} replies, {summary['truncated']} of them truncated, are in {summary['replies']}")
    else:
        print(replying.to_prompt(str(settings.prompt), settings.audio))


if __name__ == "__main__":
    launch(main)
