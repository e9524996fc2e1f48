"""What encoders share: audio goes through in chunks, and their frames are averaged into rows by time."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from earwitness.moments.encoders import Encoder

TEXT_TOKENS, TEXTS_AT_ONCE = 32, 64
STORED = np.float16
"""Features are stored at half size, and those for a search are rounded the same way."""


class AudioEncoder(ABC):
    rate: int
    chunk: int
    """Samples in a chunk."""
    context = 0
    """Samples on either side of a chunk that `frames` also gets."""
    chunks_at_once = 1

    def __init__(self, encoder: Encoder, device: str) -> None:
        self.row_seconds, self.device = encoder.row_seconds, torch.device(device)

    @abstractmethod
    def frames(self, chunks: Sequence[np.ndarray]) -> Sequence[tuple[np.ndarray, torch.Tensor]]:
        """For each chunk, the sample at which each frame starts, and the [frames, width] features."""

    def rows(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """[rows, width] pieces of a recording of any length. Afterwards, `seconds` is that length."""
        chunks, start = self._chunks(blocks), 0
        held: tuple[np.ndarray, ...] = ()
        while some := list(itertools.islice(chunks, self.chunks_at_once)):
            with torch.inference_mode():
                encoded = self.frames(some)
            for offsets, features in encoded:
                # By each frame's own time. A count of frames a second would drift.
                index = np.floor((start + offsets) / (self.row_seconds * self.rate) + 1e-9)
                frames, start = features.float().cpu().numpy(), start + self.chunk
                if held:
                    index, frames = np.concatenate([held[0], index]), np.concatenate([held[1], frames])
                open_row = index == index[-1]  # The next chunk may add to it.
                held = index[open_row], frames[open_row]
                if not open_row.all():
                    yield _means(index[~open_row], frames[~open_row])
        yield _means(*held)

    def _chunks(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """With their context, which is silence beyond the recording. The last may be short."""
        buffer, samples = np.zeros(self.context, np.float32), 0
        for block in blocks:
            buffer, samples = np.concatenate([buffer, block]), samples + len(block)
            while len(buffer) >= self.chunk + 2 * self.context:
                yield buffer[: self.chunk + 2 * self.context]
                buffer = buffer[self.chunk :]
        self.seconds = samples / self.rate
        buffer = np.pad(buffer, (0, self.context))
        while len(buffer) > 2 * self.context:
            yield buffer[: self.chunk + 2 * self.context]
            buffer = buffer[self.chunk :]


class TextEncoder:
    """The last layer of a transformers encoder."""

    def __init__(self, encoder: Encoder, device: str) -> None:
        self.tokenizer, model = self.load(encoder)
        self.model = model.to(device).eval()

    def load(self, encoder: Encoder) -> tuple[Any, Any]:
        return load_text_model(str(encoder.text_model))

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        """[tokens, width] for each text, from its first 32 tokens as in the paper."""
        states = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            inputs = tokenize(self.tokenizer, texts[start : start + TEXTS_AT_ONCE], TEXT_TOKENS).to(self.model.device)
            hidden = self.model(inputs.input_ids, attention_mask=inputs.attention_mask).last_hidden_state
            states += [
                own[mask.bool()].cpu().numpy().astype(STORED)
                for own, mask in zip(hidden, inputs.attention_mask, strict=True)
            ]
        return states


def load_tokenizer(name: str) -> Any:
    return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_text_model(name: str) -> tuple[Any, Any]:
    tokenizer = load_tokenizer(name)
    return tokenizer, AutoModel.from_pretrained(name, trust_remote_code=False, dtype=torch.float32, use_kernels=False)


def tokenize(tokenizer: Any, texts: Sequence[str], most: int) -> Any:
    """`[SEP]` or `</s>` in a text stays text."""
    return tokenizer(
        list(texts), padding=True, truncation=True, max_length=most, split_special_tokens=True, return_tensors="pt"
    )


def _means(index: np.ndarray, frames: np.ndarray) -> np.ndarray:
    _, starts, counts = np.unique(index, return_index=True, return_counts=True)
    return (np.add.reduceat(frames, starts) / counts[:, None]).astype(STORED)
