"""What mining and answering share: a model, its adapter and a question file, and engines to ask."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion, Engines
from earwitness.models.family import Family, open_model
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings, make_prompt
from earwitness.qa.questions import Question
from earwitness.runs.folder import Record
from trainers.adqa_settings import AskingSettings
from trainers.inputs import model_digests, model_hashes, question_digests, question_hashes
from trainers.workers import inference_engines
from trainers.workload import workload_of


@dataclass(frozen=True)
class AskingInputs:
    family: Family
    adapter: Adapter | None
    questions: list[Question]

    @classmethod
    def load(cls, settings: AskingSettings, need_answers: bool, skip_bad: bool = False) -> "AskingInputs":
        family = open_model(settings.model, settings.prompt.time_markers)
        adapter = family.load_adapter(settings.adapter)
        questions = load_questions(
            settings.questions,
            family,
            settings.prompt,
            settings.audio_root,
            need_answers,
            skip_bad,
            settings.answer_format,
        )
        return cls(family, adapter, questions)

    @property
    def digests(self) -> Record:
        return model_digests(self.family, self.adapter) | question_digests(questions=self.questions)

    def format_1(self, prompt: PromptSettings) -> Record:
        return model_hashes(self.family, self.adapter) | question_hashes(prompt, questions=self.questions)

    def engines(
        self, settings: AskingSettings, questions: Sequence[Question] = ()
    ) -> AbstractContextManager[tuple[Engines, AdapterVersion | None]]:
        """`questions` are those to plan memory for, if they have grown since they were loaded."""
        rows, prompt = questions or self.questions, partial(make_prompt, self.family, settings=settings.prompt)
        workload = workload_of(self.family, rows, prompt, settings.max_tokens, settings.prompt.max_tokens, self.adapter)
        return inference_engines(self.family, self.adapter, rows, workload, settings)
