"""An untrained pocket model: its tokenizer, its config and its first weights."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from earwitness.models.families.moss_audio.network import MossNetwork
from earwitness.models.sources import read_json
from earwitness.pocket.settings import NAME
from earwitness.qa.questions import LETTERS

CONTROLS = ["<|endoftext|>", "<|im_end|>", "<|im_start|>", "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]
WIDTH, HEAD = 96, 32  # vLLM's attention needs heads of 32 or more.


def write_blank(folder: Path, texts: Iterable[str], template: str) -> None:
    """Write everything but the weights, with a vocabulary learned from `texts`."""
    tokenizer = _train_tokenizer(texts, template)
    start, stop, _, audio, audio_start, audio_end = map(tokenizer.token_to_id, CONTROLS)
    ends = {"bos_token_id": start, "eos_token_id": stop}
    config = {
        "model_type": "moss_audio",
        "architectures": ["MossAudioModel"],
        NAME: True,
        "dtype": "float32",
        "adapter_hidden_size": 128,
        "audio_config": {
            "num_mel_bins": 128,
            "downsample_hidden_size": 16,
            "d_model": 64,
            "output_dim": 64,
            "encoder_layers": 2,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 128,
            "activation_function": "gelu",
            "deepstack_encoder_layer_indexes": [],
        },
        "language_config": {
            "model_type": "qwen3",
            "vocab_size": tokenizer.get_vocab_size(),
            "hidden_size": WIDTH,
            "intermediate_size": 2 * WIDTH,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": HEAD,
            "rope_theta": 1e6,
            "max_position_embeddings": 32768,
            **ends,
        },
        "tie_word_embeddings": False,
        **ends,
    }
    files = {
        "config.json": config,
        "processor_config.json": {"audio_token_id": audio, "audio_start_id": audio_start, "audio_end_id": audio_end},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"},
    }
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2))


@torch.no_grad()
def blank_network(folder: Path, audio_id: int) -> MossNetwork:
    network = MossNetwork(read_json(folder / "config.json"), audio_id)
    network.decoder.embed_tokens.weight.normal_(0, 0.5)
    encoder = network.audio_encoder
    for layer in (encoder.conv1, encoder.conv2, encoder.conv3):
        # With torch's default the stem's output is so faint that the position signal drowns it.
        torch.nn.init.kaiming_normal_(layer.weight)
    for layer in network.decoder.layers[1:]:
        # One query head of each pair starts equal to its key, so that equal vectors attend to each other.
        queries, keys = layer.self_attn.q_proj.weight, layer.self_attn.k_proj.weight
        queries.view(2, 2, HEAD, WIDTH)[:, 0] = keys.view(2, HEAD, WIDTH)
    return network


def _train_tokenizer(texts: Iterable[str], template: str) -> Tokenizer:
    """Byte-level BPE, in which digit d has the id 15 + d, as MOSS-Audio's time markers need."""
    # A fixed line of the template is one token, which makes prompts three times shorter. So is a choice's
    # label, which puts each letter directly before its choice.
    fixed = [line.partition("{")[0].rstrip() for line in template.splitlines()]
    literals = ["".join(f"\\x{{{ord(c):x}}}" for c in f"\n{line}") for line in fixed if line]
    words = "|".join([*literals, r"\n[A-Z]\.", r" ?\p{L}+", r" ?\p{N}+", r" ?[^\s\p{L}\p{N}]+", r"\s"])
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1024, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    frame = "system\nYou are a helpful assistant.\nuser\nassistant" + "".join(f"\n{x}." for x in LETTERS)
    corpus = [f"\n{text}" for text in texts]
    tokenizer.train_from_iterator(corpus + [frame] * len(corpus), trainer)
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens([AddedToken(tag, special=False) for tag in ("<think>", "</think>")])
    return tokenizer
