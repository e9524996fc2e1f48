"""Ten views of a 20 s clip, together and as ten separate passes, on the CPU.

python benchmarks/views.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from timing import ratio, summarise
from workloads import write_moss, write_noise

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
    engine.network.encoder_cache.clear()
    started = time.perf_counter()
    (scores,) = answer(engine, [question], Answering(PromptSettings(), "scores", views=views))
    return time.perf_counter() - started, scores


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        question = Question(
            "q", write_noise(Path(scratch, "clip.flac"), SECONDS, np.random.default_rng(0)), TEXT, CHOICES
        )
        write_moss(Path(scratch, "model"), render(question))
        engine, orders = TransformersEngine(open_model(f"{scratch}/model")), view_orders(question, VIEWS)
        together, apart = [], []
        for _ in range(ROUNDS + 1):
            seconds, shared = timed(engine, question, VIEWS)
            passes = [timed(engine, question.reordered(order), 1) for order in orders]
            together.append(seconds)
            apart.append(sum(seconds for seconds, _ in passes))
    pairs = zip(shared.views, passes, strict=True)
    gap = max(np.abs(np.take(view.logprobs, view.order) - alone.logprobs).max() for view, (_, alone) in pairs)
    print(f"Together {summarise(together[1:])}, apart {summarise(apart[1:])}: {ratio(apart[1:], together[1:])}")
    print(f"The scores differ by {gap:.0e}")


if __name__ == "__main__":
    main()
