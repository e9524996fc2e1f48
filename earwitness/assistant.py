"""A model with its adapter, in this process, to ask about audio."""

import logging
import os
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earwitness.data.arrays import write_array
from earwitness.errors import require
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion, Sampling
from earwitness.models.family import Family, open_model
from earwitness.rl.prompts import ChatSettings, chat_prompt
from earwitness.rl.rollouts import read_group
from earwitness.rl.samples import single_sample
from earwitness.runs.provenance import stored_config
from earwitness.schedule import derive_seed
from earwitness.trained_run import TrainedRun

if TYPE_CHECKING:
    from earwitness.models.local_engine import TransformersEngine

log = logging.getLogger(__name__)
Location = str | os.PathLike[str]


class Assistant:
    def __init__(
        self, family: Family, adapter: Adapter | None, chat: ChatSettings, device: str = "auto", dtype: str = "auto"
    ) -> None:
        require(dtype in ("auto", "float32", "bfloat16"), f"dtype is {dtype!r}. Give 'auto', 'float32' or 'bfloat16'.")
        self.family, self.chat, self._device, self._dtype = family, chat, device, dtype
        self.version = AdapterVersion("given", lambda: adapter) if adapter else None

    def ask(
        self,
        prompt: str,
        audio: Any = (),
        *,
        sampling_rate: int | None = None,
        max_tokens: int = 512,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> str:
        """The reply to `prompt`. `audio` is a path, a URI, an array or a tensor at `sampling_rate`, or a list of them.

        The clips go where the prompt has <audio> tags or, if it has none, before it.
        """
        require(isinstance(prompt, str), "Give the prompt first, and then the audio.")
        sampling = Sampling(1, max_tokens, temperature, top_k, top_p)
        clips = audio if isinstance(audio, list | tuple) else [] if audio is None else [audio]
        with tempfile.TemporaryDirectory() as folder:
            paths = [
                os.fspath(clip)
                if isinstance(clip, str | os.PathLike)
                else write_array(Path(folder, f"array-{number}.wav"), clip, sampling_rate)
                for number, clip in enumerate(clips, 1)
            ]
            sample = single_sample(prompt, paths, self.family, self.chat)
            asked = chat_prompt(self.family, sample, self.chat, derive_seed(seed, 0))
            (completions,) = self.engine.sample([asked], sampling, self.version)
        (rollout,) = read_group(self.family, sample, asked, completions).rollouts
        if rollout.truncated:
            log.warning("The reply is truncated at %d tokens. Raise --max_tokens for more.", max_tokens)
        return rollout.text

    @cached_property
    def engine(self) -> "TransformersEngine":
        """The weights load on first use, so that a mistake in a question shows before the wait."""
        import torch

        from earwitness.models.local_engine import TransformersEngine

        gpu = torch.cuda.is_available()
        device = ("cuda" if gpu else "cpu") if self._device == "auto" else str(self._device)
        require(gpu or not device.startswith("cuda"), f"The device is {device}, but there is no GPU here. Use cpu.")
        automatic = "bfloat16" if device.startswith("cuda") else "float32"
        return TransformersEngine(self.family, device, automatic if self._dtype == "auto" else self._dtype)


def load(
    model: Location, adapter: Location | None = None, *, device: str = "auto", dtype: str = "auto", **chat: Any
) -> Assistant:
    """`model` is a hub id, a folder or a URI, and `adapter` a PEFT folder or a checkpoint.

    Either may be a training run's folder, which brings its last adapter and its prompt settings. `chat` sets those:
    `system`, `thinking`, `time_markers`, `max_tokens` and `crop_seconds`.
    """
    name, given = os.fspath(model), None if adapter is None else os.fspath(adapter)
    if given and stored_config(given):
        run, base, given = TrainedRun(given), name, None
    elif stored_config(name):
        run, base = TrainedRun(name), None
    else:
        settings = ChatSettings(**chat)
        family = open_model(name, settings.time_markers)
        return Assistant(family, family.load_adapter(given), settings, device, dtype)
    settings = replace(run.chat, **chat)
    family = run.family(base, settings.time_markers)
    return Assistant(family, family.load_adapter(given or run.adapters[run.step("last")]), settings, device, dtype)
