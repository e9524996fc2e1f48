"""What a training run holds, wherever its folder is now: its base model and its adapters. Nothing here writes."""

import re
from dataclasses import fields
from functools import cached_property
from pathlib import Path

from earwitness.data import storage
from earwitness.errors import UserError, require
from earwitness.models.adapters import CONFIG, WEIGHTS
from earwitness.models.family import Family, Model
from earwitness.models.sources import Source
from earwitness.qa import format_1
from earwitness.rl.prompts import ChatSettings
from earwitness.runs import checkpoints, provenance
from earwitness.runs.folder import Run

_POCKET_MODEL = "pocket/model"


class TrainedRun:
    def __init__(self, location: str) -> None:
        self.location = storage.absolute(location)
        self.folder = Run(self.location, Path(self.location))
        config = provenance.current_config(self.location)
        if config is None:
            raise UserError(f"{location} is no run: it has no config.yaml of one. Give the --out of a training job.")
        self.config, self.origin = config, config["provenance"]
        require(self.origin["format"] <= provenance.FORMAT, f"A newer Earwitness wrote {location}. Upgrade this one.")
        require(
            "model" in self.origin["inputs"] and "optimizer" in config and self.adapters,
            f"{location} is a run of {self.origin['job']} that holds no adapter. "
            "Give a run of GDPO or SFT that has saved a step.",
        )

    @cached_property
    def adapters(self) -> dict[int, str]:
        """Where the weights of each step that is kept are."""
        run = self.folder
        names = checkpoints.checkpoint_names(run)
        kept = {int(re.sub(r"\D", "", name)): run.path(f"{checkpoints.FOLDER}/{name}") for name in names}
        finished = (run.summary or {}).get("steps", -1)
        # An adapter that names no step is of the summary's, unless the run has gone on since.
        last = self._noted_step("adapter", finished if finished >= max(kept, default=0) else None)
        folders = {self._noted_step("best_adapter"): "best_adapter", last: "adapter"}
        return kept | {step: run.path(name) for step, name in folders.items() if step is not None}

    def step(self, wanted: int | str) -> int:
        """The number of a step that is kept, given by its number, `last` or `best`."""
        if wanted == "best":
            if (best := self._noted_step("best_adapter")) is None:
                raise UserError(f"{self.location} has no best step, since it had no --dev. Leave out --step.")
            return best
        step = max(self.adapters) if wanted == "last" else int(wanted)
        kept = ", ".join(map(str, sorted(self.adapters)))
        require(step in self.adapters, f"{self.location} does not hold step {step}. Give one that it kept: {kept}.")
        return step

    @property
    def chat(self) -> ChatSettings:
        stored = self.config.get("prompt", {})
        return ChatSettings(**{own.name: stored[own.name] for own in fields(ChatSettings) if own.name in stored})

    @property
    def hub_source(self) -> Source | None:
        """The base model, if the run took it from the hub. Only a commit has 40 digits."""
        revision = self.origin["inputs"]["model"]
        return Source(self.config["model"], revision, on_hub=True) if len(revision) == 40 else None

    def family(self, model: str | None, time_markers: bool) -> Family:
        """The run's base model. `model` says where it is, if it has moved."""
        source = Source.find(model) if model else self.hub_source or self._recorded_source()
        require(
            self._trained_on(source),
            f"{source.name} is not the model that {self.location} was trained on: its files differ from those that "
            f"were in {self.config['model']}. Give that model as --model.",
        )
        return Model(source, time_markers).open()

    def _recorded_source(self) -> Source:
        name = self.config["model"]
        if name.endswith(_POCKET_MODEL) and self.folder.has(_POCKET_MODEL):
            name = self.folder.path(_POCKET_MODEL)
        require(
            storage.exists(storage.join(name, "config.json")),
            f"The model of {self.location} is no longer in {name}. Say where it is with --model or, "
            "in Python, with `earwitness.load(model, adapter=run)`.",
        )
        return Source.find(name)

    def _trained_on(self, source: Source) -> bool:
        recorded = self.origin["inputs"]["model"]
        if source.revision == recorded:
            return True
        if hub := self.hub_source:
            return source.digest == hub.digest
        return recorded == (format_1.of_model(source) if self.origin["format"] == 1 else source.digest)

    def _noted_step(self, name: str, otherwise: int | None = None) -> int | None:
        if not self.folder.has(f"{name}/{CONFIG}"):
            return None
        notes = checkpoints.read_metadata(self.folder.read(f"{name}/{WEIGHTS}"))
        return int(notes["step"]) if "step" in notes else otherwise
