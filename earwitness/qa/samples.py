"""A question as the RL core takes it."""

from earwitness.qa.prompts import PromptSettings, as_messages
from earwitness.qa.questions import Question
from earwitness.rl.samples import Sample


def as_sample(question: Question, settings: PromptSettings) -> Sample:
    """Its `choices` are in the order that the model sees, and its `answer` is the right one's text."""
    answer = question.answer if question.gold else None
    columns = {**question.columns, "choices": list(question.choices), "answer": answer}
    return Sample(question.id, as_messages(question, settings.template), answer, columns, question.place, question)
