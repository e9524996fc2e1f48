"""Ten views of a 20 s clip, together and as ten separate passes, on the CPU.

python benchmarks/views.py
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from gdpo_step import write_model

from earwitness.audio import SAMPLE_RATE, Clip
from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.qa.answering import Answering, answer
from earwitness.qa.prompts import PromptSettings, render
from earwitness.qa.questions import Question
from earwitness.qa.scores import Scores
from earwitness.qa.views import view_orders

VIEWS, SECONDS, ROUNDS = 10, 20, 5
TEXT = "Which background sound shows where the speaker is?"
CHOICES = ("A train or subway", "A busy street", "A church hall", "A quiet office")


def timed(engine: TransformersEngine, question: Question, views: int) -> tuple[float, Scores]:
    engine.network.heard.clear()
    started = time.perf_counter()
    (scores,) = answer(engine, [question], Answering(PromptSettings(), "scores", views=views))
    return time.perf_counter() - started, scores


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/clip.flac"
        soundfile.write(path, np.random.default_rng(0).uniform(-0.3, 0.3, SECONDS * SAMPLE_RATE), SAMPLE_RATE)
        question = Question("q", Clip.probe(path), TEXT, CHOICES)
        write_model(Path(scratch, "model"), render(question))
        engine, orders = TransformersEngine(open_model(f"{scratch}/model")), view_orders(question, VIEWS)
        together, apart = [], []
        for _ in range(ROUNDS + 1):
            seconds, shared = timed(engine, question, VIEWS)
            passes = [timed(engine, question.reordered(order), 1) for order in orders]
            together.append(seconds)
            apart.append(sum(seconds for seconds, _ in passes))
    pairs = zip(shared.views, passes, strict=True)
    gap = max(np.abs(np.take(view.logprobs, view.order) - alone.logprobs).max() for view, (_, alone) in pairs)
    for name, times in {"together": together[1:], "apart": apart[1:]}.items():
        print(f"{name:<10}{statistics.median(times):6.2f} s ({min(times):.2f} to {max(times):.2f})")
    print(
        f"Share     {statistics.median(together[1:]) / statistics.median(apart[1:]):6.2f}; scores differ by {gap:.0e}"
    )


if __name__ == "__main__":
    main()
