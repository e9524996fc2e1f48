"""UVCOM's training step and prediction at CASTELLA's shape and the paper's size, on random features.

python benchmarks/uvcom_step.py
"""

import resource
import statistics
import time
from collections.abc import Callable

import numpy as np

from earwitness.moments.batches import Asked, Batch, Stretch
from earwitness.moments.encoders import Encoder
from earwitness.moments.refinement import Refinement
from earwitness.moments.retriever import Blueprint, Retriever
from earwitness.moments.settings import EvidenceSettings
from trainers.moments.settings import UvcomTraining
from trainers.moments.worker import Worker

QUERIES, ROWS, AUDIO_WIDTH, TOKENS, TEXT_WIDTH, ROUNDS = 32, 300, 3840, 12, 768, 3
WINDOWS = np.array([[10, 14], [100, 120], [200, 203]])


def report(name: str, work: Callable[[], object]) -> None:
    seconds = []
    for _ in range(ROUNDS + 1):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    print(f"{name:<12}{statistics.median(seconds[1:]):6.2f} s ({min(seconds[1:]):.2f} to {max(seconds[1:]):.2f})")


def main() -> None:
    rng, settings = np.random.default_rng(0), UvcomTraining()
    asked = [Asked(str(number), rng.normal(size=(TOKENS, TEXT_WIDTH)), WINDOWS) for number in range(QUERIES)]
    batch = Batch.of([Stretch(rng.random((ROWS, AUDIO_WIDTH), np.float32), [query]) for query in asked])
    parts = settings.uvcom, EvidenceSettings(width=0), Refinement(), Encoder("files", "", None, 1)
    worker = Worker(Retriever(Blueprint(*parts, AUDIO_WIDTH, TEXT_WIDTH, ROWS)), settings.optimizer, "cpu")
    report("Training", lambda: worker.step(batch, epoch=1, rate_share=1))
    report("Prediction", lambda: worker.retriever.eval().predict(batch, [1.0] * QUERIES))
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:6.2f} GB")


if __name__ == "__main__":
    main()
