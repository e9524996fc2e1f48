#!/usr/bin/env python
"""Search for better settings with Ray Tune: sweep refinement, sweep ensemble or sweep sfa."""

import importlib
from collections.abc import Sequence

from earwitness.errors import require
from jobs.cli import launch, parse
from tune_spaces.outcome import describe

SWEEPS = ("refinement", "ensemble", "sfa")


def main(arguments: Sequence[str]) -> None:
    name, *flags = arguments or [""]
    if name in ("-h", "--help"):
        print(f"{__doc__}\nAdd --help after a sweep's name for its settings, which may also come from --config.")
        return
    require(name in SWEEPS, f"Name the sweep first: {', '.join(SWEEPS)}.")
    chosen = importlib.import_module(f"tune_spaces.{name}")
    print(describe(chosen.sweep(parse(chosen.Settings, flags, chosen.__doc__))))


if __name__ == "__main__":
    launch(main)
