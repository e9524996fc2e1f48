#!/usr/bin/env python
"""Fine-tune an audio-language model with GDPO. With no flags, this is the quick start."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from earwitness.data import storage
from earwitness.errors import require
from earwitness.pocket.settings import NAME as POCKET
from earwitness.pocket.settings import is_pocket
from earwitness.runs.unused import refuse_unused
from jobs.cli import flag_names, launch, parse, print_summary
from trainers.adqa_settings import GdpoSettings, SftSettings

log = logging.getLogger("jobs.adqa_gdpo")


def main(arguments: Sequence[str]) -> None:
    settings = parse(GdpoSettings, arguments, __doc__)
    if is_pocket(settings.model or POCKET):
        defaults = ["adqa_pocket.yaml"] + ["adqa_quick_start.yaml"] * (settings.train is None)
        settings = parse(GdpoSettings, arguments, __doc__, defaults)
    require(settings.model or not settings.train, "Give --model: a hub id, a folder, or `pocket`.")

    from earwitness.qa.mining import is_reservoir
    from trainers.check import check
    from trainers.inputs import Inputs, load_rewards
    from trainers.training import train_on_cluster

    load_rewards(settings)  # A mistake in one shows before a pocket model is trained.
    settings = with_model(with_questions(settings))
    inputs = Inputs.load(settings)
    if is_reservoir(inputs.task.train):
        refuse_unused(settings, {"mining": f"on {settings.train}, which is a reservoir"}, flag_names(arguments))
    if settings.check:
        print(check(inputs, settings))
    else:
        print_summary(train_on_cluster(inputs, settings))


def with_questions(settings: GdpoSettings) -> GdpoSettings:
    """With no --train, ask about synthesised sounds."""
    if settings.train:
        return settings
    demonstration = settings.check or is_pocket(settings.model or POCKET)
    require(demonstration and not settings.dev, "Give --train: a file of questions.")
    from earwitness.pocket.sounds import synthesise_questions

    folder = storage.join(storage.absolute(settings.out), "sounds")
    log.info("With no --train, the questions are about synthesised sounds, in %s", folder)
    return replace(settings, train=synthesise_questions(folder, "train"), dev=synthesise_questions(folder, "dev"))


def with_model(settings: GdpoSettings) -> GdpoSettings:
    """With no --model, train a pocket model first."""
    if settings.model not in (None, POCKET):
        return settings
    from trainers.pocket import make_pocket

    names = ("train", "audio_root", "answer_format", "skip_bad", "seed", "prompt", "pocket")
    shared = {name: getattr(settings, name) for name in names}
    out = storage.join(storage.absolute(settings.out), POCKET)
    return replace(settings, model=make_pocket(SftSettings(model=POCKET, dev=settings.dev, out=out, **shared))["model"])


if __name__ == "__main__":
    launch(main)
