"""MOSS-Audio-8B's published shape."""

from typing import Any


def moss_config(small: bool) -> dict[str, Any]:
    """MOSS-Audio-8B's sizes, or tiny ones."""

    def size(published: int, tiny: int) -> int:
        return tiny if small else published

    audio = {"num_mel_bins": 128, "downsample_hidden_size": size(480, 8), "activation_function": "gelu"}
    audio |= {"d_model": size(1280, 32), "output_dim": size(1280, 32), "encoder_ffn_dim": size(5120, 32)}
    audio |= {"encoder_layers": size(32, 2), "encoder_attention_heads": size(20, 1)}
    audio |= {"deepstack_encoder_layer_indexes": [0] if small else [8, 16, 24]}
    language = {"vocab_size": size(151_936, 1024), "num_hidden_layers": size(36, 2), "head_dim": size(128, 32)}
    language |= {"hidden_size": size(4096, 64), "intermediate_size": size(12_288, 96)}
    language |= {"num_attention_heads": size(32, 4), "num_key_value_heads": size(8, 2)}
    return {"audio_config": audio, "language_config": language, "adapter_hidden_size": size(8192, 32)}
