#!/usr/bin/env python
"""Encode the recordings and queries of annotation files. What is in --out already is skipped."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness.errors import require
from earwitness.moments.annotations import read_annotations
from earwitness.moments.captions import with_captions
from earwitness.moments.encoders import Encoder
from earwitness.moments.features import FeatureFolder
from earwitness.settings import INPUT, OUTPUT
from jobs.cli import launch, parse
from trainers.moments.features import extract_features
from trainers.moments.settings import EncodingSettings


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(EncodingSettings):
    annotations: list[str] = field(metadata=INPUT)
    """One file or more. --captions goes with the first."""
    out: str = field(default="runs/moments_features", metadata=OUTPUT)
    """A folder or an fsspec URI that every worker can reach."""


def main(arguments: Sequence[str]) -> None:
    settings = parse(FeatureSettings, arguments, __doc__)
    require(settings.audio and settings.annotations, "Give --annotations and --audio.")
    files = [read_annotations(location, skip_bad=settings.skip_bad) for location in settings.annotations]
    if settings.captions:
        files[0] = with_captions(files[0], settings.captions)
    folder = FeatureFolder.create(settings.out, Encoder.choose(settings.encoder, settings.encoding))
    splits = [
        (location, queries, settings.skip_bad) for location, queries in zip(settings.annotations, files, strict=True)
    ]
    queries = [query for kept in extract_features(folder, splits, settings) for query in kept]
    recordings = {query.recording for query in queries}
    print(f"The features of {len(recordings)} recordings and {len(queries)} queries are in {folder.folder}")


if __name__ == "__main__":
    launch(main)
