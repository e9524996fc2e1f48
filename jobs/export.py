#!/usr/bin/env python
"""Write a step of a training run as an adapter or a merged model, with a model card."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from earwitness.settings import INPUT, OUTPUT
from jobs.cli import launch, parse


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    run: str = field(metadata=INPUT)
    """The folder or URI of a run of GDPO or SFT."""
    step: int | Literal["last", "best"] = "last"
    """The step to export: the last, the best on the dev set, or the number of a checkpoint that the run kept."""
    merge: bool = False
    """Write a whole model with the adapter added to its weights, instead of the adapter."""
    dtype: Literal["auto", "base", "float32"] = "auto"
    """The precision of merged weights. auto keeps the base model's, unless rounding would spoil the update."""
    model: str | None = field(default=None, metadata=INPUT)
    """Where the run's base model is now, if it has moved."""
    out: str = field(default="runs/export", metadata=OUTPUT)
    """A folder or an fsspec URI. An earlier export there is replaced, and no other file is."""

    def unused(self) -> dict[str, str]:
        return {} if self.merge else {"dtype": "without --merge"}


def main(arguments: Sequence[str]) -> None:
    settings = parse(ExportSettings, arguments, __doc__)

    from earwitness.export import export

    step = export(settings.run, settings.out, settings.step, settings.model, settings.merge, settings.dtype)
    kind = "merged model" if settings.merge else "adapter"
    print(f"The {kind} of step {step} is in {settings.out}. Its README.md says how to load it.")


if __name__ == "__main__":
    launch(main)
