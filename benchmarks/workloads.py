"""Models with random weights, and questions about noise."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import soundfile
import torch
import transformers

from earwitness.data.audio import SAMPLE_RATE, Clip
from earwitness.models.families.moss_audio.network import MossNetwork
from earwitness.models.family import open_model
from earwitness.pocket.blank import write_blank
from earwitness.qa.prompts import TEMPLATE, PromptSettings, make_prompt
from earwitness.qa.questions import Question, write_questions

PROMPT_TOKENS, CLIP_SECONDS = 400, 10
SHAPE = {  # SmolLM2-135M's.
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
}
SOUNDS = ("A train", "A busy street", "A church hall", "A quiet office", "Heavy rain", "A dog", "A crowd", "The sea")
ASKED = ("Which sound is loudest?", "Where was this recorded?", "What is heard first?", "What comes last in the clip?")
TENSORS_A_SHARD = 32


def write_sharded_moss(folder: Path, sizes: dict[str, Any]) -> None:
    """A checkpoint in bfloat16, of a `moss_config`, with a token for each word of `write_short_questions`."""
    folder.mkdir()
    write_blank(folder, [TEMPLATE, *(f"{text} {text}" for text in (*SOUNDS, *ASKED))], template="")
    config = json.loads((folder / "config.json").read_text())
    config |= sizes | {"language_config": config["language_config"] | sizes["language_config"]}
    (folder / "config.json").write_text(json.dumps(config | {"pocket": False, "dtype": "bfloat16"}))
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in MossNetwork(config, 0).stored_tensors().items()}
    _write_random_shards(folder, shapes)


def _write_random_shards(folder: Path, shapes: dict[str, torch.Size]) -> None:
    """Drawing 9 billion numbers would take minutes, so every matrix is a slice of one pool."""
    torch.manual_seed(0)
    pool = torch.empty(max(shape.numel() for shape in shapes.values()) + (1 << 20), dtype=torch.bfloat16)
    pool.normal_(std=0.02)

    def weight(name: str) -> torch.Tensor:
        if len(shape := shapes[name]) == 1:  # A bias, or a norm's scale.
            return pool.new_full(shape, not name.endswith("bias"))
        start = int(torch.randint(len(pool) - shape.numel(), ()))
        return pool[start : start + shape.numel()].view(shape).clone()

    files = {name: f"model-{index // TENSORS_A_SHARD}.safetensors" for index, name in enumerate(shapes)}
    for file in sorted(set(files.values())):
        safetensors.torch.save_file({name: weight(name) for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def write_moss(folder: Path, text: str = TEMPLATE, shape: dict[str, int] = SHAPE) -> None:
    """With the pocket model's audio encoder, and a token for each word of `text`."""
    folder.mkdir()
    write_blank(folder, [text], template="")
    config = json.loads((folder / "config.json").read_text()) | {"pocket": False}
    config["language_config"] |= shape
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    safetensors.torch.save_file(MossNetwork(config, 0).stored_tensors(), folder / "model.safetensors")


def write_omni(folder: Path, text: str = TEMPLATE, shape: dict[str, int] = SHAPE) -> None:
    """Qwen2.5-Omni's thinker, with an audio encoder of whisper-tiny's size and all that its processor wants."""
    folder.mkdir()
    write_blank(folder, [text], template="")
    tokens = {"audio_token": "<|AUDIO|>", "audio_bos_token": "<|audio_bos|>", "audio_eos_token": "<|audio_eos|>"}
    tokens |= {"image_token": "<|IMAGE|>", "video_token": "<|VIDEO|>", "vision_bos_token": "<|vision_bos|>"}
    tokens |= {"vision_eos_token": "<|vision_eos|>"}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        extra_special_tokens=tokens,
    )
    (folder / "processor_config.json").unlink()
    ids, width = {name: tokenizer.convert_tokens_to_ids(token) for name, token in tokens.items()}, shape["hidden_size"]
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [8, 12, 12]}
    encoder = {"d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536}
    thinker = {
        "text_config": shape | {"rope_parameters": rope, "tie_word_embeddings": False},
        "audio_config": encoder | {"output_dim": width},
        "vision_config": {"depth": 1, "hidden_size": 64, "intermediate_size": 32, "num_heads": 2},
        **{f"{kind}_token_index": ids[f"{kind}_token"] for kind in ("audio", "image", "video")},
        **{f"{kind}_start_token_id": ids[f"{kind}_bos_token"] for kind in ("audio", "vision")},
        "audio_end_token_id": ids["audio_eos_token"],
    }
    torch.manual_seed(0)
    config = transformers.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False)
    transformers.Qwen2_5OmniForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    torch.save({}, folder / "spk_dict.pt")  # The talker's voices.
    # The published 300 s would have a peer pad every clip to that.
    extractor = transformers.WhisperFeatureExtractor(feature_size=128, chunk_length=15).to_dict()
    images = {"image_processor_type": "Qwen2VLImageProcessor", "processor_class": "Qwen2_5OmniProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(extractor | images))


def write_noise(path: Path, seconds: float, rng: np.random.Generator) -> Clip:
    soundfile.write(path, rng.uniform(-0.3, 0.3, round(seconds * SAMPLE_RATE)), SAMPLE_RATE)
    return Clip.probe(str(path))


def write_short_questions(folder: Path, count: int, seconds: Sequence[float]) -> list[Question]:
    """Ordinary ones, each about a clip of its own, whose length lies between the two `seconds`."""
    rng, questions = np.random.default_rng(0), []
    for number in range(count):
        samples = rng.integers(*np.multiply(seconds, SAMPLE_RATE))
        clip = write_noise(folder / f"short-{number}.flac", samples / SAMPLE_RATE, rng)
        choices = tuple(map(str, rng.choice(SOUNDS, 4, replace=False)))
        questions.append(Question(str(number), clip, ASKED[number % len(ASKED)], choices, frozenset({0})))
    return questions


def write_long_questions(folder: Path, count: int) -> list[Question]:
    """Each has its own clip and 400 tokens, so no cache helps and prompts share only the system turn."""
    family, rng, questions = open_model(str(folder / "model")), np.random.default_rng(0), []
    for number in range(count):
        clip, choices = write_noise(folder / f"{number}.flac", CLIP_SECONDS, rng), ("x", "y", "z", "w")
        fixed = len(make_prompt(family, Question("", clip, "7", choices), PromptSettings()).ids) - 1
        question = Question(str(number), clip, "7" * (PROMPT_TOKENS - fixed), choices, frozenset({0}))
        assert len(make_prompt(family, question, PromptSettings()).ids) == PROMPT_TOKENS
        questions.append(question)
    write_questions(str(folder / "questions.jsonl"), questions)
    return questions
