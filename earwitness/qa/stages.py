"""Stages that stream questions through engines, and skip the work that a run has finished."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

from earwitness.models.engine import PROMPTS_A_BATCH, AdapterVersion, Engines
from earwitness.qa.answering import Answering, answer
from earwitness.qa.questions import Question
from earwitness.qa.scores import Scores
from earwitness.runs.folder import Run


def stream(
    engines: Engines,
    function: Callable[..., list[Any]],
    questions: Sequence[Question],
    settings: Answering,
    version: AdapterVersion | None,
    label: str,
    done: int = 0,
) -> Iterator[list[Any]]:
    """Batches of `function(engine, questions, settings, version)` for the questions after the first `done`."""
    size = max(1, min(PROMPTS_A_BATCH // settings.views, -(-len(questions) // len(engines))))
    batches = (questions[start : start + size] for start in range(done, len(questions), size))
    with tqdm(desc=label, total=len(questions), initial=done, unit="question", leave=False, delay=2, position=0) as bar:
        for results in engines.map(function, batches, settings, version):
            bar.update(len(results))
            yield results


def answer_stage(
    run: Run,
    name: str,
    engines: Engines,
    questions: Sequence[Question],
    settings: Answering,
    version: AdapterVersion | None,
) -> list[Scores]:
    def produce(done: int) -> Iterator[list[dict[str, Any]]]:
        for batch in stream(engines, answer, questions, settings, version, f"Answering for {name}", done):
            yield [scores.to_record() for scores in batch]

    return [Scores.from_record(record) for record in run.stage(name, produce)]
