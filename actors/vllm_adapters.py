"""The adapter versions that one vLLM holds."""

import itertools
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllm.lora.request import LoRARequest

from actors.vllm_batch import RunningBatch
from earwitness.models.engine import AdapterVersion


class LoadedVersions:
    """A version stays until a newer one needs its slot, since a step may come back to it for another round."""

    def __init__(self, batch: RunningBatch, decoder_path: str, slots: int) -> None:
        self.batch, self.decoder_path, self.slots = batch, decoder_path, slots
        self.loaded: dict[str, Any] = {}
        """By name, the oldest first."""
        self._folder = tempfile.TemporaryDirectory(prefix="earwitness-adapters-")
        self._numbers = itertools.count(1)
        self._users = Counter[str]()
        self._admitting, self._released = threading.Lock(), threading.Condition()

    @contextmanager
    def using(self, version: AdapterVersion | None) -> Iterator[Any]:
        """vLLM's request for the version, which stays loaded for the block. It waits if every slot is in use."""
        if version is None:
            yield None
            return
        with self._admitting:
            if version.name not in self.loaded:
                self._make_room()
                self._load(version)
            with self._released:
                self._users[version.name] += 1
        try:
            yield self.loaded[version.name]
        finally:
            with self._released:
                self._users -= Counter([version.name])
                self._released.notify()

    def _make_room(self) -> None:
        if len(self.loaded) < self.slots:
            return
        with self._released:
            oldest, *_ = self._released.wait_for(lambda: [name for name in self.loaded if name not in self._users])
        request = self.loaded.pop(oldest)
        self.batch.between_steps(lambda: self.batch.llm.llm_engine.remove_lora(request.lora_int_id))
        shutil.rmtree(request.lora_path)

    def _load(self, version: AdapterVersion) -> None:
        """vLLM's caches are keyed by an adapter's name and path, so each version gets new ones."""
        number = next(self._numbers)
        request = LoRARequest(version.name, number, os.path.join(self._folder.name, str(number)))
        version.fetch().save(request.lora_path, self.decoder_path)
        # Left to its first request, it would load inside a step, where an error stops every call.
        self.batch.between_steps(lambda: self.batch.llm.llm_engine.add_lora(request))
        self.loaded[version.name] = request
