"""MOSS-Audio: a Whisper-like encoder that feeds Qwen3's input and, through DeepStack, its first layers."""

from typing import TYPE_CHECKING, Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig, Qwen3Config

from earwitness.models.family import Family, Model
from earwitness.models.sizes import Sizes, encoder_parameters
from earwitness.models.sources import read_json

if TYPE_CHECKING:
    import torch

    from earwitness.models.network import Network

HOP = 160
PUBLISHED_IDS = {"audio_start_id": 151669, "audio_token_id": 151654, "audio_end_id": 151670}
TOKENS_PER_MARKER, SECONDS_PER_MARKER = 25, 2
DIGIT_ZERO = 15


class MossAudioConfig(PreTrainedConfig):
    """Lets transformers and vLLM read config.json without remote code. Neither registers a class for it."""

    model_type = "moss_audio"
    sub_configs: ClassVar = {"language_config": Qwen3Config}

    def __init__(self, language_config: Any = None, **kwargs: Any) -> None:
        ready = isinstance(language_config, Qwen3Config)
        self.language_config = language_config if ready else Qwen3Config(**(language_config or {}))
        super().__init__(**kwargs)

    def get_text_config(self, *args: Any, **kwargs: Any) -> PreTrainedConfig:
        return self.language_config


AutoConfig.register(MossAudioConfig.model_type, MossAudioConfig, exist_ok=True)


class MossAudio(Family):
    decoder_path = vllm_decoder_path = "language_model"
    after_audio = "\n"
    vllm_compiles = False  # Tracing during a warm-up with no audio could drop DeepStack without an error.
    vllm_plugin = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        path = self.folder / "processor_config.json"
        stored = read_json(path) if path.exists() else {}
        self._ids = {name: stored.get(name, default) for name, default in PUBLISHED_IDS.items()}
        self.audio_start, self.audio_id, self.audio_end = self._ids.values()
        self.context_tokens = self.config["language_config"]["max_position_embeddings"]

    def audio_ids(self, samples: int) -> list[int]:
        chunk = 2 * self.config["audio_config"].get("n_window", 200)
        chunks, frames = divmod(samples // HOP, chunk)
        rows = chunks * -(-chunk // 8) + -(-frames // 8)
        markers, rest = divmod(rows, TOKENS_PER_MARKER) if self.model.time_markers else (0, rows)
        ids = []
        for marker in range(1, markers + 1):
            ids += [self.audio_id] * TOKENS_PER_MARKER
            ids += [DIGIT_ZERO + int(digit) for digit in str(marker * SECONDS_PER_MARKER)]
        return ids + [self.audio_id] * rest

    @property
    def sizes(self) -> Sizes:
        return moss_sizes(self.config)

    def load(self, device: "torch.device", dtype: "torch.dtype") -> "Network":
        from earwitness.models.families.moss_audio.network import MossNetwork

        return MossNetwork.load(self.model.source.folder(weights=True), self.audio_id, device, dtype)

    def vllm_options(self) -> dict[str, Any]:
        processor = {**self._ids, "enable_time_marker": self.model.time_markers}
        return super().vllm_options() | {"mm_processor_kwargs": processor}


def moss_sizes(config: dict[str, Any]) -> Sizes:
    audio = config["audio_config"]
    language = Qwen3Config(**config["language_config"]).to_dict() | {"tie_word_embeddings": False}
    taps = (audio.get("deepstack_encoder_layer_indexes") or [])[: config.get("deepstack_num_inject_layers")]
    mlp = config["adapter_hidden_size"] * (2 * audio["output_dim"] + language["hidden_size"])
    channels = audio["downsample_hidden_size"]
    stem = channels * (18 * channels + audio["num_mel_bins"] // 8 * audio["d_model"])
    return Sizes.of(language, stem + encoder_parameters(audio) + (1 + len(taps)) * mlp)


FAMILY = MossAudio
