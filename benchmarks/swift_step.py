"""ms-swift's side of gdpo_step.py, which runs this in ms-swift's environment, on the same checkpoint and clips."""

import json
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

os.environ.update(ENABLE_AUDIO_OUTPUT="0", HF_HUB_OFFLINE="1")

from swift.arguments import RLHFArguments
from swift.callbacks import TrainerCallback, callbacks_map
from swift.pipelines import rlhf_main
from swift.rewards import ORM, orms

SECONDS: list[float] = []


class Stopwatch(TrainerCallback):
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        SECONDS.append(time.perf_counter() - self.started)


class Noise(ORM):
    def __call__(self, completions: list[str], **_: Any) -> list[float]:
        return [random.random() for _ in completions]


def main(work: dict[str, Any]) -> None:
    folder = Path(work["out"])
    rows = (
        {"messages": [{"role": "user", "content": f"<audio>{text}"}], "audios": [clip]}
        for text, clip in work["prompts"]
    )
    (folder / "swift.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    orms["noise"], callbacks_map["stopwatch"] = Noise, Stopwatch
    settings = RLHFArguments(
        rlhf_type="grpo",
        model=str(folder / "model"),
        model_type="qwen2_5_omni",
        template="qwen2_5_omni",
        check_model=False,  # It would ask a hub.
        dataset=[str(folder / "swift.jsonl")],
        output_dir=str(folder / "swift"),
        reward_funcs=["noise"],
        callbacks=["stopwatch"],
        tuner_type="lora",
        lora_rank=16,
        lora_alpha=32,
        lora_dropout=0,
        max_steps=work["steps"] + 1,
        num_generations=work["completions"],
        max_completion_length=work["tokens"],
        per_device_train_batch_size=work["peer_micro_batch"],
        gradient_accumulation_steps=work["groups"] * work["completions"] // work["peer_micro_batch"],
        scale_rewards="gdpo",
        beta=0,  # By default it makes a reference pass.
        temperature=1,
        top_k=50,
        top_p=0.9,
        use_cpu=True,
        torch_dtype=work["dtype"],
        bf16=work["dtype"] == "bfloat16",
        fp16=False,
        gradient_checkpointing=work["peer_checkpointing"],
        dataloader_num_workers=0,
        save_strategy="no",
        report_to=["none"],
    )
    rlhf_main(settings)
    (folder / "peer.json").write_text(json.dumps(SECONDS))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
