"""TRL's side of gdpo_step.py and gpu.py, in TRL's environment. It reads text only, so it encodes no audio."""

import json
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from trl import GRPOConfig, GRPOTrainer

VLLM_MEMORY = 0.4
"""Of a card of 80 GB, this holds the weights and all of a step's keys and values. TRL's default of 0.3 does not."""


class Stopwatch(transformers.TrainerCallback):
    def __init__(self, work: dict[str, Any]) -> None:
        self.work = work
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        torch.get_device_module(self.work["device"]).synchronize()
        self.seconds.append(time.perf_counter() - self.started)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        Path(self.work["out"], "peer.json").write_text(json.dumps(self.seconds))


def noise(completions: list[str], **_: Any) -> list[float]:
    return [random.random() for _ in completions]


def common_settings(work: dict[str, Any]) -> dict[str, Any]:
    return {
        "output_dir": work["out"],
        "max_steps": work["steps"] + 1,
        "num_generations": work["completions"],
        "max_completion_length": work["tokens"],
        "gradient_accumulation_steps": work["groups"] * work["completions"] // work["peer_micro_batch"],
        "use_cpu": work["device"] == "cpu",
        "bf16": work["dtype"] == "bfloat16",
        "gradient_checkpointing": work["peer_checkpointing"],
        "save_strategy": "no",
        "report_to": "none",
    }


def common_arguments(work: dict[str, Any]) -> dict[str, Any]:
    """A random Qwen3 of our decoder's shape, our LoRA, and prompts as long as ours."""
    transformers.set_seed(0)
    words = [f"w{number}" for number in range(work["shape"]["vocab_size"])]
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, words[0]))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=words[-1], pad_token=words[-2])
    count = work["groups"] * (work["steps"] + 1)
    prompts = [" ".join(random.choices(words[:-2], k=work["prompt_tokens"])) for _ in range(count)]
    assert len(tokenizer(prompts[0]).input_ids) == work["prompt_tokens"]
    with torch.device(work["device"]):
        config = transformers.Qwen3Config(**work["shape"])
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=work["dtype"])
    return {
        "model": model,
        "reward_funcs": noise,
        "train_dataset": Dataset.from_dict({"prompt": prompts}),
        "processing_class": tokenizer,
        "peft_config": LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        "callbacks": [Stopwatch(work)],
    }


def colocate_vllm(work: dict[str, Any], model: Any, tokenizer: Any) -> dict[str, Any]:
    """Save the model, since vLLM loads it by name, and give the settings that put vLLM on the trainer's card."""
    model.name_or_path = folder = f"{work['out']}/peer-model"
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": VLLM_MEMORY,
        "vllm_max_model_length": work["prompt_tokens"] + work["tokens"],
        # Its quickest setting. With the correction, vLLM must also return every token's top-k and top-p candidates.
        "vllm_importance_sampling_correction": False,
    }


def main(work: dict[str, Any]) -> None:
    arguments = common_arguments(work)
    vllm = colocate_vllm(work, arguments["model"], arguments["processing_class"]) if work["device"] == "cuda" else {}
    settings = GRPOConfig(
        per_device_train_batch_size=work["peer_micro_batch"],
        multi_objective_aggregation="normalize_then_sum",
        loss_type="grpo",
        top_k=50,
        top_p=0.9,
        **common_settings(work),
        **vllm,
    )
    GRPOTrainer(args=settings, **arguments).train()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
