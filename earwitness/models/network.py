"""The weights of an audio-language model: an audio encoder, a transformers decoder and a head."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.data.audio import Clip
from earwitness.data.prefetch import prefetch
from earwitness.models import attention
from earwitness.models.attention import Attend, TreeAttention
from earwitness.models.packing import Packed, pack
from earwitness.models.prompt import Prompt
from earwitness.transfer import to_device

CACHED_AUDIO_BYTES = 256 << 20
"""The audio side is frozen, so recent encodings are kept."""


@dataclass(frozen=True)
class Batch:
    packed: Packed
    audio: Tensor
    """[rows, ...] The encoded clips that `packed.ids` point at."""


class Network(nn.Module, ABC):
    window_samples: int | None = None
    """Set this if the encoder hears a clip in windows of that length, each on its own."""

    def __init__(self, decoder: Any, head: nn.Linear, audio_id: int) -> None:
        super().__init__()
        self.decoder, self.head, self.audio_id = decoder, head, audio_id
        decoder.set_attn_implementation(attention.NAME)

    @cached_property
    def encoder_cache(self) -> MutableMapping[Clip, Tensor]:
        from cachetools import LRUCache

        return LRUCache(CACHED_AUDIO_BYTES, lambda rows: rows.nbytes)

    @abstractmethod
    def encode(self, waveform: np.ndarray) -> Tensor:
        """One clip's [rows, ...]."""

    def preprocess(self, waveform: np.ndarray) -> np.ndarray:
        """The part of encoding that the host does. It runs on the threads that read clips."""
        return waveform

    def encode_batch(self, preprocessed: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """Override this and `preprocess` to encode several clips in one pass."""
        return [self.encode(waveform) for waveform in preprocessed]

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def read(self, clips: Iterable[Clip]) -> Iterator[np.ndarray]:
        return prefetch(lambda clip: self.preprocess(clip.load()), clips)

    @torch.no_grad()
    def batch(self, prompts: Sequence[Prompt]) -> Batch:
        """Pack prompts, encoding each distinct clip once.

        Clips go one by one, so that not even the rounding of what is cached depends on the batch.
        """
        clips = self.clips_of(prompts)
        encoded = {clip: self.encoder_cache[clip] for clip in clips if clip in self.encoder_cache}
        missing = [clip for clip in clips if clip not in encoded]
        for clip, preprocessed in zip(missing, self.read(missing), strict=True):
            (encoded[clip],) = self.encode_batch([preprocessed])
            with suppress(ValueError):  # It is larger than the whole cache.
                self.encoder_cache[clip] = encoded[clip]
        return self.batch_encoded(prompts, {clip: encoded[clip] for clip in clips})

    def clips_of(self, prompts: Iterable[Prompt]) -> list[Clip]:
        """The distinct clips that `batch_encoded` needs for these prompts."""
        return list(dict.fromkeys(part for prompt in prompts for clip in prompt.clips for part in self._parts(clip)))

    def batch_encoded(self, prompts: Sequence[Prompt], encoded: dict[Clip, Tensor]) -> Batch:
        ends = np.cumsum([len(rows) for rows in encoded.values()])
        places = {
            clip: np.arange(end - len(rows), end) for (clip, rows), end in zip(encoded.items(), ends, strict=True)
        }
        sequences = []
        for prompt in prompts:
            ids = np.array(prompt.ids, np.int64)
            rows = np.concatenate([ids[:0], *(self._rows(clip, places) for clip in prompt.clips)])
            # Only the first ones stand for audio: a model may sample the placeholder like any token.
            slots = np.flatnonzero(ids == self.audio_id)[: len(rows)]
            if len(slots) != len(rows):
                raise ValueError(f"The prompt has {len(slots)} audio tokens, and its audio has {len(rows)} rows.")
            ids[slots] = -1 - rows
            sequences.append(ids)
        return Batch(pack(sequences), torch.cat(list(encoded.values()) or [torch.empty(0, device=self.device)]))

    def _parts(self, clip: Clip) -> list[Clip]:
        """What must be encoded. All whole windows of silence are alike, so silences of any length share them."""
        window = self.window_samples
        if not (clip.silent and window and clip.samples > window):
            return [clip]
        return [replace(clip, samples=window), replace(clip, samples=window + clip.samples % window)]

    def _rows(self, clip: Clip, places: dict[Clip, np.ndarray]) -> np.ndarray:
        if len(parts := self._parts(clip)) == 1:
            return places[clip]
        whole, with_rest = (places[part] for part in parts)
        return np.concatenate([np.tile(whole, clip.samples // parts[0].samples), with_rest[len(whole) :]])

    def forward(self, batch: Batch, attend: Attend | None = None, **to_layers: Any) -> Tensor:
        """Final hidden states, [tokens, width]."""
        packed = batch.packed
        places = np.flatnonzero(packed.ids < 0)
        ids, positions, slots, rows = (
            to_device(array, self.device)
            for array in (packed.ids.clip(min=0), packed.positions, places, -1 - packed.ids[places])
        )
        embeddings = self.decoder.embed_tokens(ids)
        inputs = self.hear(embeddings, slots, batch.audio[rows]) if len(places) else {"inputs_embeds": embeddings[None]}
        if attend is None and "tree_mask" not in to_layers:
            attend = TreeAttention(packed, self.device)
        return self.decode(positions, attend, **inputs, **to_layers)

    def hear(self, embeddings: Tensor, slots: Tensor, audio: Tensor) -> dict[str, Any]:
        """The decoder's inputs once the rows of `audio` take their `slots` in [tokens, width] embeddings."""
        return {"inputs_embeds": embeddings.index_copy(0, slots, audio.to(embeddings.dtype))[None]}

    def decode(self, positions: Tensor, attend: Attend | None, **inputs: Any) -> Tensor:
        dtype = self.head.weight.dtype
        # LoRA stays in float32 beside a bfloat16 base; autocast runs its products in bfloat16 too.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            output = self.decoder(position_ids=positions[None], attend=attend, use_cache=False, **inputs)
        return output.last_hidden_state[0].to(dtype)
