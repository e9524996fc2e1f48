"""Small random Qwen-Omni checkpoints, written by transformers in the published layout."""

import torch
import transformers

from tests.helpers import MODEL

TEXT = {
    "vocab_size": 512,
    "tie_word_embeddings": False,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]},
}
AUDIO = {"d_model": 64, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64, "output_dim": 64}
VISION = {"depth": 1, "hidden_size": 64, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}


def write_qwen25_omni(folder):
    thinker = {
        "text_config": TEXT,
        "audio_config": AUDIO | {"initializer_range": 0.2},
        "vision_config": VISION,
        "audio_token_index": 443,
        "audio_start_token_id": 444,
        "audio_end_token_id": 445,
        "vision_start_token_id": 500,
    }
    config = transformers.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False)
    tokens = {"audio_token": "<|AUDIO|>", "audio_bos_token": "<|audio_bos|>", "audio_eos_token": "<|audio_eos|>"}
    return _write(folder, transformers.Qwen2_5OmniForConditionalGeneration, config, tokens)


def write_qwen3_omni(folder):
    experts = {"head_dim": 32, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    thinker = {
        "text_config": TEXT | experts | {"rope_parameters": TEXT["rope_parameters"] | {"mrope_interleaved": True}},
        "audio_config": AUDIO | {"initializer_range": 0.2, "downsample_hidden_size": 8, "n_window": 50},
        "vision_config": VISION | {"deepstack_visual_indexes": [0], "image_size": 64, "apply_vit_abs_pos_embed": True},
        "audio_token_id": 443,
        "audio_start_token_id": 444,
        "audio_end_token_id": 445,
        "vision_start_token_id": 500,
    }
    config = transformers.Qwen3OmniMoeConfig(thinker_config=thinker, enable_audio_output=False)
    tokens = {"audio_token": "<|AUDIO|>", "audio_bos_token": "<|audio_bos|>", "audio_eos_token": "<|audio_eos|>"}
    _write(folder, transformers.Qwen3OmniMoeForConditionalGeneration, config, tokens)
    for file in folder.glob("tokenizer*.json"):
        text = file.read_text().replace("<|AUDIO|>", "<|audio_pad|>")
        file.write_text(text.replace("<|audio_bos|>", "<|audio_start|>").replace("<|audio_eos|>", "<|audio_end|>"))
    return str(folder)


def _write(folder, kind, config, tokens):
    torch.manual_seed(0)
    kind(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=128, chunk_length=300).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MODEL, extra_special_tokens=tokens).save_pretrained(folder)
    return str(folder)
