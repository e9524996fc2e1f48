"""A model without its weights: how it spells a prompt, and how to load the rest."""

import importlib
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import tokenizers

from earwitness.data.audio import Clip
from earwitness.data.uploads import as_submitted
from earwitness.errors import UserError, require
from earwitness.models import families
from earwitness.models.adapters import Adapter
from earwitness.models.prompt import Message, Prompt, clips_in
from earwitness.models.sizes import Sizes, encoder_parameters
from earwitness.models.sources import Source, read_json

if TYPE_CHECKING:
    import torch

    from earwitness.models.network import Network

Piece = str | list[int]
"""Users' text, or ids of our own."""


@dataclass(frozen=True)
class Model:
    """All that another process needs in order to open the same model."""

    source: Source
    time_markers: bool = True

    def open(self) -> "Family":
        kind = read_json(self.source.folder() / "config.json").get("model_type")
        known = [module.name for module in pkgutil.iter_modules(families.__path__)]
        require(kind in known, f"{self.source.name} is a {kind} model. Give one of: {', '.join(known)}.")
        return importlib.import_module(f"{families.__name__}.{kind}").FAMILY(self)


def open_model(name: str, time_markers: bool = True) -> "Family":
    """Open a folder, a URI or a hub id."""
    return Model(Source.find(name), time_markers).open()


class Family(ABC):
    """Prompts are ChatML. For another format, override `format_chat` or, if it holds just one clip, `prompt`."""

    decoder_path: str
    """Where the decoder sits in the model, as PEFT names it."""
    vllm_decoder_path: str
    """The same, as the checkpoint and so vLLM name it."""
    audio_start: int
    audio_id: int
    audio_end: int
    context_tokens: int
    """The most tokens that the model can read and write together."""
    system: str | None = "You are a helpful assistant."
    """For a chat that starts with no system turn of its own."""
    after_audio = ""
    """What stands between a clip and a text that follows it."""
    longest_seconds = float("inf")
    takes_adapters = True
    vllm_compiles = True
    """Whether vLLM may trace the model. If not, it still replays decoding steps as CUDA graphs."""
    vllm_plugin = False
    """Whether `vllm serve` needs our plugin to read the model's config, and our chat template."""
    transformers_class: str | None = None
    """The class that loads the model in plain transformers, if there is one."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.folder = model.source.folder()
        self.config = read_json(self.folder / "config.json")

    @abstractmethod
    def audio_ids(self, samples: int) -> list[int]:
        """What stands between the start and the end of a clip of this length."""

    @abstractmethod
    def load(self, device: "torch.device", dtype: "torch.dtype") -> "Network":
        """The frozen weights."""

    @property
    def sizes(self) -> Sizes:
        """For the memory plan."""
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        config = getattr(config, "thinker_config", config)
        return Sizes.of(
            config.get_text_config().to_dict(), encoder_parameters(config.to_dict().get("audio_config", {}))
        )

    def vllm_options(self) -> dict[str, Any]:
        """Arguments that `vllm.LLM` needs for this family. The engine raises the audio limit to what a job needs."""
        return {"limit_mm_per_prompt": {"audio": 1}}

    def vllm_request(self, prompt: Prompt, waveforms: Sequence[np.ndarray]) -> dict[str, Any]:
        """vLLM expands audio placeholders itself, so it must get exactly one for each clip and its waveform."""
        ids, end = list[int](), 0
        for _ in prompt.clips:
            start = prompt.ids.index(self.audio_start, end)
            ids += [*prompt.ids[end : start + 1], self.audio_id, self.audio_end]
            end = prompt.ids.index(self.audio_end, start + 1) + 1
        request: dict[str, Any] = {"prompt_token_ids": [*ids, *prompt.ids[end:]]}
        if waveforms:
            request["multi_modal_data"] = {"audio": list(waveforms)}
        return request

    def require_adapters(self) -> None:
        require(self.takes_adapters, f"{self.model.source.name} only answers. It takes no adapter and no training.")

    def load_adapter(self, location: str | None) -> Adapter | None:
        if location is None:
            return None
        self.require_adapters()
        return Adapter.load(location)

    def save_adapter(self, adapter: Adapter, location: str, **notes: str) -> None:
        adapter.save(location, self.decoder_path, as_submitted(self.model.source.name), **notes)

    def prompt(self, text: str, clip: Clip, seed: int = 0) -> Prompt:
        """One turn of the user: a clip, then a text."""
        return Prompt(tuple(self.format_chat([Message("user", (clip, self.after_audio + text))])), (clip,), seed)

    def chat(self, messages: Sequence[Message], seed: int = 0) -> Prompt:
        """Any turns, with any clips in them, up to the start of the assistant's reply."""
        if refusal := self.refusal(messages):
            raise UserError(refusal)
        if self._formats_one_clip:
            clip, *texts = messages[0].parts
            return self.prompt("".join(map(str, texts)), cast(Clip, clip), seed)
        return Prompt(tuple(self.format_chat(messages)), tuple(clips_in(messages)), seed)

    def refusal(self, messages: Sequence[Message]) -> str | None:
        """Why this family's format cannot hold these messages, if it cannot."""
        if not self._formats_one_clip:
            return None
        first, clips = messages[0], clips_in(messages)
        if len(messages) == 1 and first.role == "user" and clips and clips == list(first.parts[:1]):
            return None
        return (
            f"{type(self).__name__} formats only one turn of the user, with one clip at its start. "
            "Give the row that form and no system prompt, or override `format_chat` in place of `prompt`."
        )

    def format_chat(self, messages: Sequence[Message]) -> list[int]:
        """The ids that the model's chat template and its processor give."""
        opening, between, closing = self._frame
        pieces: list[Piece] = [opening if messages[0].role == "system" else self._default_opening]
        for number, message in enumerate(messages):
            pieces += [between if number else [], f"{message.role}\n", *self._content(message)]
        return self._encode_pieces([*pieces, closing])

    def encode(self, text: str) -> list[int]:
        """Users' text. Nothing in it becomes a control token."""
        return self._plain_tokenizer.encode(text).ids

    def encode_reply(self, text: str) -> list[int]:
        """A reply that users wrote for the model. Only <think> and </think> in it are the model's own tokens."""
        return self._encode_pieces(self._reply_pieces(text))

    def encode_controls(self, text: str) -> list[int]:
        """Our own text, in which control tokens count."""
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        """A completion's text, without its stop token."""
        return self.tokenizer.decode([i for i in ids if i not in self.stop_ids], skip_special_tokens=False)

    @cached_property
    def stop_ids(self) -> tuple[int, ...]:
        """The one that ends a turn comes first."""
        return tuple(self.encode_controls("<|im_end|><|endoftext|>"))

    @cached_property
    def tokenizer(self) -> tokenizers.Tokenizer:
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False).backend_tokenizer
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot load the tokenizer of {self.model.source.name}: {error}") from error
        require(
            tokenizer.token_to_id("<|im_end|>") is not None,
            f"{self.model.source.name} has no chat tokenizer. Copy the model's tokenizer files there.",
        )
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _plain_tokenizer(self) -> tokenizers.Tokenizer:
        # `split_special_tokens` would still honour <think>, which is an added token but not a special one.
        plain = tokenizers.Tokenizer(self.tokenizer.model)
        plain.normalizer, plain.pre_tokenizer = self.tokenizer.normalizer, self.tokenizer.pre_tokenizer
        return plain

    @property
    def _formats_one_clip(self) -> bool:
        return type(self).prompt is not Family.prompt and type(self).format_chat is Family.format_chat

    @cached_property
    def _frame(self) -> tuple[list[int], ...]:
        """What stands before the first role, between two turns, and after the last."""
        between = "<|im_end|>\n<|im_start|>"
        return tuple(map(self.encode_controls, ("<|im_start|>", between, f"{between}assistant\n")))

    @cached_property
    def _default_opening(self) -> list[int]:
        system = f"<|im_start|>system\n{self.system}<|im_end|>\n" if self.system else ""
        return self.encode_controls(f"{system}<|im_start|>")

    def _content(self, message: Message) -> Iterator[Piece]:
        for before, part in pairwise(("", *message.parts)):
            if isinstance(part, Clip):
                yield [self.audio_start, *self.audio_ids(part.samples), self.audio_end]
                continue
            if isinstance(before, Clip) and not part.startswith(self.after_audio):
                yield self.after_audio
            yield from self._reply_pieces(part) if message.role == "assistant" else [part]

    def _reply_pieces(self, text: str) -> Iterator[Piece]:
        for index, piece in enumerate(re.split("(</?think>)", text)):
            token = self.tokenizer.token_to_id(piece) if index % 2 else None
            yield piece if token is None else [token]

    def _encode_pieces(self, pieces: Iterable[Piece]) -> list[int]:
        """Neighbouring texts are encoded as one, since a token may span their border."""
        ids: list[int] = []
        for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
            alike: list[Any] = list(run)
            ids += self.encode("".join(alike)) if is_text else [token for piece in alike for token in piece]
        return ids
