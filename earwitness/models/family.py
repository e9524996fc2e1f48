"""A model without its weights: how it spells a prompt, and how to load the rest."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import tokenizers

from earwitness.data.audio import Clip
from earwitness.data.uploads import as_submitted
from earwitness.errors import UserError, require
from earwitness.models import families
from earwitness.models.adapters import Adapter
from earwitness.models.prompt import Prompt
from earwitness.models.sizes import Sizes, encoder_parameters
from earwitness.models.sources import Source, read_json

if TYPE_CHECKING:
    import torch

    from earwitness.models.network import Network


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
    """Prompts are ChatML, with the audio at the start of the user's turn."""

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
    after_audio = ""
    longest_seconds = float("inf")
    takes_adapters = True
    vllm_compiles = True
    """Whether vLLM may trace the model. If not, it still replays decoding steps as CUDA graphs."""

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
        """Arguments that `vllm.LLM` needs for this family."""
        return {"limit_mm_per_prompt": {"audio": 1}}

    def vllm_request(self, prompt: Prompt) -> dict[str, Any]:
        """vLLM expands the audio placeholder itself, so it must get exactly one."""
        start, end = prompt.ids.index(self.audio_start), prompt.ids.index(self.audio_end)
        ids = [*prompt.ids[: start + 1], self.audio_id, *prompt.ids[end:]]
        return {"prompt_token_ids": ids, "multi_modal_data": {"audio": prompt.clip.load()}}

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
        audio = [self.audio_start, *self.audio_ids(clip.samples), self.audio_end]
        opening, closing = self._frame
        return Prompt((*opening, *audio, *self.encode(self.after_audio + text), *closing), clip, seed)

    def encode(self, text: str) -> list[int]:
        """Users' text. Nothing in it becomes a control token."""
        return self._plain_tokenizer.encode(text).ids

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

    @cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        system = f"<|im_start|>system\n{self.system}<|im_end|>\n" if self.system else ""
        opening, closing = f"{system}<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"
        return self.encode_controls(opening), self.encode_controls(closing)
