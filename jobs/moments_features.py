#!/usr/bin/env python
"""Encode the recordings and queries of annotation files. What is in --out already is skipped."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from earwitness.errors import require
from earwitness.moments.captions import with_captions
from earwitness.moments.check import Split, check_splits
from earwitness.moments.encoders import Encoder
from earwitness.moments.features import FeatureFolder
from earwitness.moments.recordings import AudioIndex
from earwitness.settings import INPUT, OUTPUT
from jobs.cli import launch, parse
from trainers.moments.features import extract_features
from trainers.moments.settings import EncodingSettings


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(EncodingSettings):
    annotations: list[str] = field(metadata=INPUT)
    """The annotation files whose recordings and queries are encoded. --captions goes with the first."""
    out: str = field(default="runs/moments_features", metadata=OUTPUT)
    """Where features go: a folder or an fsspec URI that every worker can reach."""


def main(arguments: Sequence[str]) -> None:
    settings = parse(FeatureSettings, arguments, __doc__)
    require(settings.audio and settings.annotations, "Give --annotations and --audio.")
    encoder = Encoder.choose(settings.encoder, settings.encoding)
    splits = check_splits([Split(file, settings.skip_bad) for file in settings.annotations], AudioIndex(settings.audio))
    if settings.captions:
        splits[0] = replace(splits[0], queries=with_captions(splits[0].queries, settings.captions, settings.skip_bad))
    features = extract_features(FeatureFolder.create(settings.out, encoder), splits, settings)
    queries = sum(len(split.queries) for split in splits)
    print(f"The features of {len(features.audio)} recordings and {queries} queries are in {features.folder}")


if __name__ == "__main__":
    launch(main)
