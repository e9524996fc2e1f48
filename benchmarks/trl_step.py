"""TRL's side of gdpo_step.py, which runs this in TRL's environment. It reads text only, so it encodes no audio."""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from trl import GRPOConfig, GRPOTrainer


class Stopwatch(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.started)


def noise(completions: list[str], **_: Any) -> list[float]:
    return [random.random() for _ in completions]


def main(work: dict[str, Any]) -> None:
    transformers.set_seed(0)
    words = [f"w{number}" for number in range(work["shape"]["vocab_size"])]
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, words[0]))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=words[-1], pad_token=words[-2])
    prompts = [" ".join(random.choices(words[:-2], k=work["prompt_tokens"])) for _ in work["prompts"]]
    assert len(tokenizer(prompts[0]).input_ids) == work["prompt_tokens"]
    settings = GRPOConfig(
        output_dir=work["out"],
        max_steps=work["steps"] + 1,
        num_generations=work["completions"],
        max_completion_length=work["tokens"],
        per_device_train_batch_size=work["peer_micro_batch"],
        gradient_accumulation_steps=work["groups"] * work["completions"] // work["peer_micro_batch"],
        multi_objective_aggregation="normalize_then_sum",
        loss_type="grpo",
        top_k=50,
        top_p=0.9,
        use_cpu=True,
        bf16=work["dtype"] == "bfloat16",
        gradient_checkpointing=work["peer_checkpointing"],
        save_strategy="no",
        report_to="none",
    )
    stopwatch = Stopwatch()
    GRPOTrainer(
        transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**work["shape"])).to(getattr(torch, work["dtype"])),
        reward_funcs=noise,
        args=settings,
        train_dataset=Dataset.from_dict({"prompt": prompts}),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        callbacks=[stopwatch],
    ).train()
    Path(work["out"], "peer.json").write_text(json.dumps(stopwatch.seconds))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
