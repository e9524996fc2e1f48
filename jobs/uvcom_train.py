#!/usr/bin/env python
"""Train UVCOM to find described moments. With no flags, this is a demonstration on synthesised audio."""

from collections.abc import Sequence

from jobs.cli import launch, parse
from trainers.moments.settings import UvcomTraining


def main(arguments: Sequence[str]) -> None:
    settings = parse(UvcomTraining, arguments, __doc__)
    if not settings.train:
        settings = parse(UvcomTraining, arguments, __doc__, ["uvcom_small.yaml", "moments_demonstration.yaml"])

    from trainers.moments.inputs import with_data
    from trainers.moments.pipeline import describe_training, train_retrieval

    print(describe_training(train_retrieval("uvcom_train", with_data(settings))))


if __name__ == "__main__":
    launch(main)
