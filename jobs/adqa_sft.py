#!/usr/bin/env python
"""Teach a model gold letters or written reasoning, or make a pocket model from nothing."""

from collections.abc import Sequence
from functools import partial

from earwitness.pocket.settings import NAME as POCKET
from earwitness.runs.folder import Run
from jobs.cli import launch, parse, print_summary
from trainers.settings import SftSettings


def main(arguments: Sequence[str]) -> None:
    settings = parse(SftSettings, arguments, __doc__)
    if settings.model == POCKET:
        from trainers.pocket import make_pocket

        print_summary(make_pocket(settings))
        return

    from trainers.inputs import Inputs
    from trainers.sft import check_reasoning, train_sft
    from trainers.training import OUTPUTS, train

    inputs = Inputs.load(settings)
    if settings.learn == "reasoning":
        check_reasoning(inputs, settings)
    with Run.open("adqa_sft", settings, inputs.digests, OUTPUTS, lambda: inputs.format_1(settings.prompt)) as run:
        print_summary(run.summary or train(run, inputs, settings, partial(train_sft, settings=settings)))


if __name__ == "__main__":
    launch(main)
