"""Multiple choice as a task: letters to reward and to teach, mining before the steps, and accuracy on dev."""

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar

from earwitness.data.tables import json_lines
from earwitness.errors import report_or_skip, require
from earwitness.models.engine import AdapterVersion, Engines
from earwitness.models.prompt import Prompt
from earwitness.qa.answering import Answering, answer
from earwitness.qa.contrast import Mining
from earwitness.qa.mining import PAPER_SIZE, describe_mining, mine
from earwitness.qa.prompts import letter_ids, make_prompt
from earwitness.qa.questions import Question, silenced
from earwitness.qa.samples import as_sample
from earwitness.qa.scores import Scores
from earwitness.qa.stages import answer_stage, stream
from earwitness.qa.verdict import hits, judge, percent
from earwitness.rl.prompts import EMPTY_THOUGHT
from earwitness.rl.samples import Sample
from earwitness.rl.task import Stage, Task
from earwitness.runs.folder import Record, Run
from earwitness.runs.provenance import stored_config

log = logging.getLogger(__name__)
SCORES = "dev/{}.jsonl"


@dataclass(kw_only=True)
class MultipleChoice(Task):
    train: Sequence[Question]
    dev: Sequence[Question]
    answering: Answering
    mining: Mining | None = None
    reasoning: bool = False
    """Whether supervised training teaches a question's reasoning before its letter."""
    mined: Record = field(default_factory=dict, init=False)
    best_by: ClassVar[str] = "accuracy"

    def sample(self, row: Question) -> Sample:
        return as_sample(row, self.answering.prompt)

    def prompt(self, sample: Sample, seed: int = 0) -> Prompt:
        """It hears the sample's clips, which may have been silenced."""
        return replace(make_prompt(self.family, sample.source, self.answering.prompt, seed), clips=tuple(sample.clips))

    def target(self, sample: Sample) -> tuple[int, ...]:
        question: Question = sample.source
        thought = self._thought(question) if self.reasoning else []
        return (*thought, letter_ids(self.family, min(question.gold) + 1)[-1], self.family.stop_ids[0])

    def describe(self, sample: Sample) -> Record:
        question: Question = sample.source
        return {"id": question.id, "question": question.text, "choices": question.choices, "answer": question.answer}

    def select(self, run: Run, engines: Engines, version: AdapterVersion) -> Sequence[Question]:
        """A reservoir. On resuming, it is drawn again from the scores that were stored before step 1."""
        if not self.mining:
            return self.train
        first = stored_config(run.location)  # A run that is extended keeps its reservoir.
        size = min(PAPER_SIZE, first["steps"] * first["questions_per_step"]) if first else PAPER_SIZE
        rows, self.mined = mine(run, engines, self.train, self.answering, version, self.mining, size)
        log.info(describe_mining(self.mined))
        return rows

    def evaluate(self, run: Run, engines: Engines, version: AdapterVersion, stage: Stage) -> dict[str, float]:
        if stage == "before":
            scores = answer_stage(run, SCORES.format(stage), engines, self.dev, self.answering, version)
        else:
            batches = stream(engines, answer, self.dev, self.answering, version, "Measuring dev accuracy")
            scores = [row for batch in batches for row in batch]
        if stage == "after":
            run.write(SCORES.format(stage), json_lines(row.to_record() for row in scores))
        if stage and self.rewards.names:
            super().evaluate(run, engines, version, stage)  # For the verdict on each reward.
        return {"accuracy": percent(hits(self.dev, scores))}

    def conclude(self, run: Run, engines: Engines | None, version: AdapterVersion | None) -> Record:
        summary = {"mining": self.mined} if self.mined else {}
        if not (engines and self.dev):
            return summary
        before = [Scores.from_record(record) for record in run.read_records(SCORES.format("before"))]
        after, silence = (
            answer_stage(run, SCORES.format(stage), engines, questions, self.answering, version)
            for stage, questions in (("after", self.dev), ("silence", silenced(self.dev)))
        )
        verdict = asdict(judge(self.dev, self.train, before, after, silence))
        return summary | {"verdict": verdict} | super().conclude(run, engines, version)

    def check_reasoning(self, location: str) -> None:
        """A model that learns to think past the completion limit is cut off before it answers."""
        written = [question for question in self.train if question.reasoning.strip()]
        require(written, f"{location} has no `reasoning` or `gemini_cot` to learn. Use --learn letters.")
        if len(written) < len(self.train):
            log.warning("%d rows have no reasoning, and teach an empty think block.", len(self.train) - len(written))
        problems = [
            f"{question.place}: reasoning and answer take {length} tokens. Raise --sampling.max_tokens to that."
            for question in written
            if (length := len(self._thought(question)) + 2) > self.max_tokens
        ]
        report_or_skip(location, problems, written)

    def _thought(self, question: Question) -> list[int]:
        family, wrapped = self.family, re.match(r"\s*<think>(.*)</think>", question.reasoning, re.DOTALL)
        if not (text := (wrapped[1] if wrapped else question.reasoning).strip()):
            return family.encode_controls(EMPTY_THOUGHT)
        opening, closing = family.encode_controls("<think>"), family.encode_controls("</think>\n\n")
        return [*opening, *family.encode(f"\n{text}\n"), *closing]
