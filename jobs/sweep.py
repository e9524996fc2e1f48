#!/usr/bin/env python
"""Search for better settings with Ray Tune: sweep refinement, sweep ensemble or sweep sfa."""

import importlib
from collections.abc import Sequence

from earwitness.errors import require
from earwitness.runs.unused import refuse_unused
from earwitness.settings import as_dict
from jobs.cli import flag_names, launch, parse
from tune_spaces.outcome import describe

SWEEPS = ("refinement", "ensemble", "sfa")


def main(arguments: Sequence[str]) -> None:
    name, *flags = arguments or [""]
    if name in ("-h", "--help"):
        print(f"{__doc__}\nAdd --help after a sweep's name for its settings, which may also come from --config.")
        return
    require(name in SWEEPS, f"Name the sweep first: {', '.join(SWEEPS)}.")
    chosen = importlib.import_module(f"tune_spaces.{name}")
    settings = parse(chosen.Settings, flags, chosen.__doc__)
    if name == "sfa":  # The others try the given values first. A config for training may set these, but no flag.
        varied = dict.fromkeys(settings.space, "in a sweep whose space varies it")
        refuse_unused(settings, varied, flag_names(flags), inherited=[as_dict(settings)])
    print(describe(chosen.sweep(settings)))


if __name__ == "__main__":
    launch(main)
