#!/usr/bin/env python
"""Teach an audio-language model the last reply of each chat row."""

from collections.abc import Sequence

from jobs.cli import launch, parse, print_summary
from trainers.settings import SftTrainSettings


def main(arguments: Sequence[str]) -> None:
    settings = parse(SftTrainSettings, arguments, __doc__)

    from trainers.inputs import Inputs
    from trainers.training import train_on_cluster

    print_summary(train_on_cluster(Inputs.load(settings), settings))


if __name__ == "__main__":
    launch(main)
