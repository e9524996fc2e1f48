"""Mining beside a plain transformers loop, on one small Qwen2.5-Omni, on the CPU.

python benchmarks/mining.py
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from timing import ratio, rounds, summarise
from workloads import SHAPE, write_omni, write_short_questions

from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.qa.answering import Answering
from earwitness.qa.contrast import contrast
from earwitness.qa.prompts import PromptSettings, letter_ids, make_prompt, render
from earwitness.qa.questions import Question


@torch.inference_mode()
def plain(model: Any, family: Any, question: Question, tokens: int) -> list[np.ndarray]:
    """Score with the audio, score with silence, and write an answer. It gives both scores."""
    ids, waveform = torch.tensor([make_prompt(family, question, PromptSettings()).ids]), question.clip.load()
    scores, inputs = [], {}
    for samples in (0 * waveform, waveform):
        # As long as the clip. The model's own processor would pad it to 300 s, which is slower.
        features = torch.from_numpy(family.mel(samples))[None]
        inputs = {
            "input_features": features,
            "feature_attention_mask": torch.ones_like(features[:, 0], dtype=torch.long),
        }
        inputs |= {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        logits = model(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1]
        scores.append(logits[letter_ids(family, 4)].log_softmax(dim=0).numpy())
    model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=12)
    parser.add_argument("--layers", type=int, default=10)
    parser.add_argument("--tokens", type=int, default=2, help="of each written answer")
    parser.add_argument("--seconds", type=float, nargs=2, default=(5, 15), help="the shortest and the longest clip")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        questions = write_short_questions(folder, options.questions, options.seconds)
        write_omni(folder / "model", "\n".join(map(render, questions)), SHAPE | {"num_hidden_layers": options.layers})
        engine, settings = (
            TransformersEngine(open_model(f"{folder}/model")),
            Answering(PromptSettings(), max_tokens=options.tokens),
        )
        model = transformers.Qwen2_5OmniThinkerForConditionalGeneration.from_pretrained(folder / "model").eval()
        results: dict[str, Any] = {}

        def fast() -> None:
            engine.network.encoder_cache.clear()
            results["ours"] = [
                [row["silent_logprobs"], row["audio_logprobs"]] for row in contrast(engine, questions, settings, None)
            ]

        ours = rounds(fast, 3)
        theirs = rounds(
            lambda: results.update(plain=[plain(model, engine.family, q, options.tokens) for q in questions]), 3
        )
    print(
        f"{options.questions} questions: Earwitness {summarise(ours)}, the loop {summarise(theirs)}:",
        ratio(theirs, ours),
    )
    print(f"The scores differ by {np.abs(np.subtract(results['ours'], results['plain'])).max():.0e}")


if __name__ == "__main__":
    main()
