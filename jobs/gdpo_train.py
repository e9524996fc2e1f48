#!/usr/bin/env python
"""Fine-tune an audio-language model with RL on any task: chat rows, and rewards for their replies."""

from collections.abc import Sequence

from jobs.cli import launch, parse, print_summary
from trainers.settings import GdpoTrainSettings


def main(arguments: Sequence[str]) -> None:
    settings = parse(GdpoTrainSettings, arguments, __doc__)

    from trainers.check import check
    from trainers.inputs import Inputs
    from trainers.training import train_on_cluster

    inputs = Inputs.load(settings)
    if settings.check:
        print(check(inputs, settings))
    else:
        print_summary(train_on_cluster(inputs, settings))


if __name__ == "__main__":
    launch(main)
