"""MOSS-Audio's weights, read from and written in the published layout."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Qwen3Config, Qwen3Model, WhisperFeatureExtractor

from earwitness.errors import UserError
from earwitness.models.families.moss_audio.encoder import MossEncoder
from earwitness.models.network import Network
from earwitness.models.sources import read_json
from earwitness.products import quicken
from earwitness.transfer import to_device

_STORED_AS = {"decoder": "language_model", "head": "lm_head"}


class GatedMlp(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(inputs, hidden, bias=False)
        self.up_proj = nn.Linear(inputs, hidden, bias=False)
        self.down_proj = nn.Linear(hidden, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class MossNetwork(Network):
    def __init__(self, config: dict[str, Any], audio_id: int) -> None:
        language, audio = Qwen3Config(**config["language_config"]), config["audio_config"]
        head = nn.Linear(language.hidden_size, language.vocab_size, bias=False)
        super().__init__(Qwen3Model(language), head, audio_id)
        self.extractor = WhisperFeatureExtractor(feature_size=audio["num_mel_bins"])
        self.audio_encoder = MossEncoder(audio)
        self.window_samples = self.audio_encoder.chunk_frames * self.extractor.hop_length
        mlp = partial(GatedMlp, audio["output_dim"], config["adapter_hidden_size"], language.hidden_size)
        self.audio_adapter = mlp()
        taps = self.audio_encoder.taps[: config.get("deepstack_num_inject_layers")]
        self.deepstack_audio_merger_list = nn.ModuleList(mlp() for _ in taps)
        for depth, layer in enumerate(self.decoder.layers[: len(taps)]):
            layer.register_forward_hook(partial(_add_deepstack, depth), with_kwargs=True)
        quicken(self)

    def mel(self, waveform: np.ndarray) -> Tensor:
        """Whisper's [bins, frames] of the whole clip. Its extractor would cut that to 30 s, and wait for a GPU."""
        size, hop, device = self.extractor.n_fft, self.extractor.hop_length, self.device
        window = torch.hann_window(size, device=device)
        spectrum = torch.stft(to_device(waveform, device).float(), size, hop, window=window, return_complex=True)
        filters = to_device(self.extractor.mel_filters.astype(np.float32), device)
        logs = (filters.T @ (spectrum[:, :-1].abs() ** 2).contiguous()).clamp(min=1e-10).log10()
        return (logs.maximum(logs.max() - 8) + 4) / 4

    def encode(self, waveform: np.ndarray) -> Tensor:
        return self.encode_batch([waveform])[0]

    def encode_batch(self, preprocessed: Sequence[np.ndarray]) -> list[Tensor]:
        return self.encode_mels([self.mel(waveform) for waveform in preprocessed])

    def encode_mels(self, mels: Sequence[Tensor]) -> list[Tensor]:
        """Each clip's [rows, 1 + DeepStack layers, width]: embeddings, then what each layer has added."""
        clips = self.audio_encoder(mels)
        rows = torch.cat(clips)
        mlps = [self.audio_adapter, *self.deepstack_audio_merger_list]
        merged = torch.stack([mlp(rows[:, depth]) for depth, mlp in enumerate(mlps)], dim=1)
        return list(merged.split([len(clip) for clip in clips]))

    def hear(self, embeddings: Tensor, slots: Tensor, audio: Tensor) -> dict[str, Any]:
        return super().hear(embeddings, slots, audio[:, 0]) | {"deepstack": (slots, audio[:, 1:])}

    def stored_tensors(self) -> dict[str, Tensor]:
        return {_stored_name(name): tensor for name, tensor in self.state_dict().items()}

    @classmethod
    def load(cls, folder: Path, audio_id: int, device: torch.device, dtype: torch.dtype) -> "MossNetwork":
        with torch.device("meta"):
            network = cls(read_json(folder / "config.json"), audio_id)
        stored = _read_shards(folder, device, dtype)
        wanted = {(name, tensor.shape) for name, tensor in network.stored_tensors().items()}
        if odd := wanted ^ {(name, tensor.shape) for name, tensor in stored.items()}:
            raise UserError(
                f"The weights in {folder} do not fit its config.json: {min(odd)[0]} is missing, unexpected or "
                f"of another shape ({len(odd)} such). Download the model again."
            )
        network.load_state_dict({name: stored[_stored_name(name)] for name in network.state_dict()}, assign=True)
        # Its frequencies are computed, not stored, so the one built above holds none.
        network.decoder.rotary_emb = type(network.decoder.rotary_emb)(network.decoder.config).to(device)
        return network.requires_grad_(False).eval()


def _add_deepstack(depth: int, layer: nn.Module, args: Any, kwargs: dict[str, Any], output: Tensor) -> Tensor:
    """The rows come as an argument of the layer, not as state, so they survive gradient checkpointing."""
    if "deepstack" not in kwargs:
        return output
    slots, rows = kwargs["deepstack"]
    return output.index_add(1, slots, rows[None, :, depth].to(output.dtype))


def _stored_name(name: str) -> str:
    first, _, rest = name.partition(".")
    return f"{_STORED_AS.get(first, first)}.{rest}"


def _read_shards(folder: Path, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    index = folder / "model.safetensors.index.json"
    shards = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    tensors: dict[str, Tensor] = {}
    for shard in sorted(shards):
        try:
            stored = safetensors.torch.load_file(folder / shard)
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"Cannot read {folder / shard} ({error}). Download the model again.") from error
        tensors |= {name: tensor.to(device, dtype) for name, tensor in stored.items()}
    return tensors
