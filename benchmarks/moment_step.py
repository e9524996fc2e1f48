"""A training step and a prediction of UVCOM or SFABD, at its paper's size, on random features and weights.

python benchmarks/moment_step.py uvcom
"""

import argparse
import resource
import tempfile
from collections.abc import Callable

import numpy as np
import torch
import transformers
from timing import rounds, summarise
from tokenizers import Tokenizer, models, pre_tokenizers

from earwitness.moments.batches import Batch, EncodedQuery, Segment
from earwitness.moments.encoders import Encoder
from earwitness.moments.refinement import Refinement
from earwitness.moments.retriever import Retriever, RetrieverConfig
from earwitness.moments.settings import EvidenceSettings, SfabdSettings, UvcomSettings
from earwitness.optimizer import Optimizer
from trainers.moments.learner import RetrievalLearner

TOKENS = 12


def castella(items: int = 32) -> tuple[UvcomSettings, Batch]:
    """300 rows of M2D-CLAP's width, and a query with three windows."""
    rng, windows = np.random.default_rng(0), np.array([[10, 14], [100, 120], [200, 203]])
    queries = [EncodedQuery(str(number), rng.normal(size=(TOKENS, 768)), windows) for number in range(items)]
    return UvcomSettings(), Batch.of([Segment(rng.random((300, 3840), np.float32), [query]) for query in queries])


def charades(text_model: str, items: int = 48) -> tuple[SfabdSettings, Batch]:
    """180 rows of VGG's width, and Charades-STA's 7 queries to 3 recordings."""
    rng, segments = np.random.default_rng(0), []
    for number in range(items):
        starts = rng.uniform(0, 120, 2 + (number % 3 == 0))
        queries = [
            EncodedQuery(" ".join(rng.integers(0, 99, TOKENS).astype(str)), None, np.array([[x, x + 48]]))
            for x in starts
        ]
        segments.append(Segment(rng.random((180, 4096), np.float32), queries))
    return SfabdSettings(clips=16, diagonals=(16,), text_model=text_model), Batch.of(segments)


def write_distilbert(folder: str, **sizes: int) -> str:
    words = Tokenizer(models.WordLevel({str(number): number for number in range(100)}, "99"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="99").save_pretrained(folder)
    transformers.DistilBertModel(transformers.DistilBertConfig(**sizes)).save_pretrained(folder)
    return folder


def steps(backbone: UvcomSettings | SfabdSettings, batch: Batch, device: str) -> dict[str, Callable[[], object]]:
    """Each returns only when its result is on the CPU."""
    torch.manual_seed(0)
    _, rows, width = batch.rows.shape
    parts = backbone, EvidenceSettings(width=0), Refinement(), Encoder("files", "", None, 1)
    learner = RetrievalLearner(
        Retriever(RetrieverConfig(*parts, width, batch.states.shape[2], rows)), Optimizer(1e-4), device
    )
    return {
        "training": lambda: learner.step(batch, epoch=1, rate_share=1).cpu(),
        "prediction": lambda: learner.retriever.eval().predict(batch, [1.0] * len(batch.rows)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["uvcom", "sfabd"])
    with tempfile.TemporaryDirectory() as folder:
        backbone, batch = castella() if parser.parse_args().model == "uvcom" else charades(write_distilbert(folder))
        for name, work in steps(backbone, batch, "cpu").items():
            print(f"{name}: {summarise(rounds(work, 3))}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
