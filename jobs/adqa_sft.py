#!/usr/bin/env python
"""Teach a model gold letters or written reasoning, or make a pocket model from nothing."""

from collections.abc import Sequence

from earwitness.pocket.settings import NAME as POCKET
from jobs.cli import launch, parse, print_summary
from trainers.adqa_settings import SftSettings


def main(arguments: Sequence[str]) -> None:
    settings = parse(SftSettings, arguments, __doc__)
    if settings.model == POCKET:
        from trainers.pocket import make_pocket

        print_summary(make_pocket(settings))
        return

    from trainers.inputs import Inputs
    from trainers.training import train_on_cluster

    print_summary(train_on_cluster(Inputs.load(settings), settings))


if __name__ == "__main__":
    launch(main)
