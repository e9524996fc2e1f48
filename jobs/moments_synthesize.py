#!/usr/bin/env python
"""Mix captioned clips over backgrounds, into recordings and annotations for pre-training."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness.errors import require
from earwitness.moments.captions import read_captions
from earwitness.moments.mixtures import ANNOTATIONS, AUDIO, MixtureSources, write_mixtures
from earwitness.moments.synthesis import Mixing
from earwitness.runs.folder import Run
from earwitness.settings import FREE, INPUT, OUTPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class SynthesisSettings:
    clips: list[str] = field(metadata=INPUT)
    """Folders that hold the captioned clips. Clips with no caption are not used."""
    captions: str = field(metadata=INPUT)
    """A table in Clotho's layout: file_name, caption_1, caption_2 and so on."""
    backgrounds: list[str] = field(metadata=INPUT)
    """Folders of background recordings. Short ones loop."""
    out: str = field(default="runs/moments_synthesize", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI. Repeat the command to resume."""
    recordings: int = 1000
    """The number of recordings to make. Each has one clip or more."""
    seed: int = 0
    """The random seed. Recordings are named after it, so sets with different seeds can be used together."""
    skip_bad: bool = field(default=False, metadata=FREE)
    """List and leave out clips and backgrounds with a problem, instead of stopping."""
    mixing: Mixing = field(default_factory=Mixing)


def main(arguments: Sequence[str]) -> None:
    settings = parse(SynthesisSettings, arguments, __doc__)
    require(settings.recordings >= 1 and settings.seed >= 0, "--recordings must be 1 or more, and --seed 0 or more.")
    captions = read_captions(settings.captions, settings.skip_bad)
    sources = MixtureSources.gather(
        settings.captions, captions, settings.clips, settings.backgrounds, settings.skip_bad
    )
    with Run.open("moments_synthesize", settings, sources.hashes, (AUDIO, ANNOTATIONS), sources.format_1) as run:
        summary = run.summary or run.finish(
            write_mixtures(run, sources, settings.mixing, settings.recordings, settings.seed)
        )
    print(f"{summary['queries']} queries are in {run.path(ANNOTATIONS)}, and their recordings in {run.path(AUDIO)}")


if __name__ == "__main__":
    launch(main)
