"""A step's clips, read ahead on threads and encoded together."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from earwitness.data.audio import SAMPLE_RATE, Clip
from earwitness.models.network import CACHED_AUDIO_BYTES, Batch, Network
from earwitness.models.packing import within_budget
from earwitness.models.prompt import Prompt

SAMPLES_AT_ONCE = 240 * SAMPLE_RATE


class StepAudio:
    """Rounding depends on which clips share a pass. So nothing outlives its step, and a resumed run rounds alike."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._ready: dict[Clip, Tensor] = {}

    def prepare(self, clips: Sequence[Clip]) -> None:
        """Encode as many of the coming step's clips as may be kept. This is for while the engines sample."""
        self._ready, held = {}, 0
        for encoded in self._passes(list(dict.fromkeys(clips))):
            self._ready |= encoded
            if (held := held + sum(rows.nbytes for rows in encoded.values())) >= CACHED_AUDIO_BYTES:
                break

    def batch(self, prompts: Sequence[Prompt]) -> Batch:
        clips, encoded = self.network.clips_of(prompts), dict(self._ready)
        for more in self._passes([clip for clip in clips if clip not in encoded]):
            encoded |= more
        return self.network.batch_encoded(prompts, {clip: encoded[clip] for clip in clips})

    def forget(self) -> None:
        self._ready = {}

    @torch.no_grad()
    def _passes(self, clips: Sequence[Clip]) -> Iterator[dict[Clip, Tensor]]:
        read = self.network.read(clips)
        for run in within_budget([clip.samples for clip in clips], SAMPLES_AT_ONCE):
            yield dict(zip(clips[run], self.network.encode_batch(list(islice(read, len(clips[run])))), strict=True))
