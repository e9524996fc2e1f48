"""Question files: DCASE, AudioMCQ, MMAU, MMAR and MMSU layouts, through one reader with no flag."""

import ast
import hashlib
import json
import posixpath
import string
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from earwitness import storage
from earwitness.audio import Clip
from earwitness.errors import UserError, report_or_skip, require
from earwitness.qa.gold import find_gold
from earwitness.tables import Row, as_text, json_lines, read_table

LETTERS = string.ascii_uppercase
MOST_CHARACTERS = 1_000_000

_ID = ("id", "question_id")
_AUDIO = ("audio_path", "audio_id", "audio")
_TEXT = ("question_text", "question")
_CHOICES = ("multi_choice", "choices", "options")
_ANSWER = ("answer", "answer_gt")
_OPTIONAL = {
    "source": ("source_dataset", "dataset", "source"),
    "kind": ("question_type", "task", "task_name", "modality", "category"),
    "reasoning": ("reasoning", "gemini_cot"),
    "group": ("mining_group",),
}
_CHOICE_COLUMNS = [[f"{prefix}{letter}" for letter in LETTERS.lower()] for prefix in ("choice_", "option_", "")]


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    clip: Clip
    """Its length is 0 until `load_questions` has opened the file."""
    text: str
    choices: tuple[str, ...]
    gold: frozenset[int] = frozenset()
    """The right positions: several when the answer is listed twice, none when the file gives no answer."""
    source: str = ""
    kind: str = ""
    reasoning: str = ""
    group: str = ""
    """The mined group, in a reservoir."""
    route: str = ""
    hint: str = ""
    """Lines that go above the question: an analyzer's evidence, or the ban on reasoning."""
    place: str = field(default="", compare=False)

    @property
    def answer(self) -> str:
        return self.choices[min(self.gold)]

    def reordered(self, order: Sequence[int]) -> "Question":
        """The same question with the choice at `order[n]` in position n."""
        gold = frozenset(position for position, index in enumerate(order) if index in self.gold)
        return replace(self, choices=tuple(self.choices[index] for index in order), gold=gold)


def read_questions(location: str, audio_root: str | None = None, need_answers: bool = False) -> list[Question]:
    """Read a file whose rows are all sound, without opening its audio."""
    questions, problems = parse_questions(location, audio_root, need_answers)
    return report_or_skip(location, problems, questions)


def parse_questions(location: str, audio_root: str | None, need_answers: bool) -> tuple[list[Question], list[str]]:
    """The sound rows, and what is wrong with each of the others."""
    root = storage.absolute(audio_root) if audio_root else posixpath.dirname(storage.absolute(location))
    parsed: dict[str, Question] = {}
    answers, problems = [], []
    for row in read_table(location, _TEXT):
        try:
            question = _question(row, root)
            if question.id in parsed:
                raise UserError(f"the id {question.id} is also on {parsed[question.id].place}. Change one.")
        except UserError as error:
            problems.append(f"{row.place}: {error}")
            continue
        parsed[question.id] = question
        answers.append(as_text(row.get(_ANSWER)))
    if not any(answers):
        require(not (need_answers and parsed), f"{location} gives no answers. Add an `answer` column.")
        return list(parsed.values()), problems
    try:
        golds = find_gold(answers, [question.choices for question in parsed.values()])
    except UserError as error:
        raise UserError(f"{location}: {error}") from error
    questions = []
    for question, answer, gold in zip(parsed.values(), answers, golds, strict=True):
        if gold or not (answer or need_answers):
            questions.append(replace(question, gold=gold))
        else:
            problems.append(
                f"{question.place}: the answer {answer!r} is not among {list(question.choices)}. "
                "Give the text of a choice."
            )
    return questions, problems


def write_questions(location: str, questions: Iterable[Question]) -> None:
    """Write JSONL in AudioMCQ's layout. Audio beside the file keeps a relative path, so both can move."""
    beside = posixpath.dirname(storage.absolute(location)) + "/"
    records = (
        {"id": q.id, "audio_path": q.clip.path.removeprefix(beside), "question": q.text, "choices": q.choices}
        | ({"answer": q.answer} if q.gold else {})
        | {columns[0]: getattr(q, name) for name, columns in _OPTIONAL.items() if getattr(q, name)}
        for q in questions
    )
    storage.write_bytes(location, json_lines(records))


def silenced(questions: Iterable[Question]) -> list[Question]:
    return [replace(question, clip=question.clip.silenced()) for question in questions]


def fingerprint(questions: Iterable[Question]) -> str:
    """A hash of what the questions say and of their clips' names and lengths, wherever the files are kept."""
    digest = hashlib.sha256()
    for q in questions:
        clip = posixpath.basename(q.clip.path), q.clip.samples
        digest.update(json.dumps([q.id, clip, q.text, q.choices, sorted(q.gold), q.reasoning]).encode())
    return digest.hexdigest()[:16]


def _question(row: Row, root: str) -> Question:
    for names in (_ID, _AUDIO, _TEXT):
        require(as_text(row.get(names)).strip(), f"there is no {' or '.join(names)}. Fill in one of them.")
    choices = _choices(row)
    require(2 <= len(choices) <= len(LETTERS), f"there are {len(choices)} choices. Give 2 to {len(LETTERS)}.")
    source, kind, reasoning, group = (as_text(row.get(names)) for names in _OPTIONAL.values())
    identifier, text = as_text(row.get(_ID)).strip(), as_text(row.get(_TEXT)).replace("\r\n", "\n").strip()
    require(
        len(text) + sum(map(len, choices)) <= MOST_CHARACTERS,
        f"the question and its choices have over {MOST_CHARACTERS:,} characters. Shorten them.",
    )
    clip = Clip(_audio_path(row.get(_AUDIO), root), samples=0)
    return Question(identifier, clip, text, choices, frozenset(), source, kind, reasoning, group, place=row.place)


def _choices(row: Row) -> tuple[str, ...]:
    listed = row.get(_CHOICES)
    if listed is None:
        columns = next((names for names in _CHOICE_COLUMNS if names[0] in row.cells), [])
        listed = [row.cells[name] for name in columns if name in row.cells]
        while listed and not as_text(listed[-1]).strip():
            listed.pop()
    elif isinstance(listed, str):
        listed = _parse_list(listed)
    require(
        isinstance(listed, list) and not any(isinstance(choice, list | dict) for choice in listed),
        'the choices are not a list of texts. Write ["one", "two"], or use columns choice_a, choice_b, ...',
    )
    return tuple(as_text(choice) for choice in listed)


def _parse_list(cell: str) -> Any:
    """A list inside one cell, as JSON or as pandas writes it; None for anything else."""
    try:
        return json.loads(cell, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            items = ast.parse(cell.strip(), mode="eval").body
        sources = [ast.get_source_segment(cell.strip(), item) or "" for item in getattr(items, "elts", [])]
        # NumPy prints lists with no commas, and Python would join those neighbours into one choice.
        if not isinstance(items, ast.List) or any("' '" in " ".join(source.split()) for source in sources):
            return None
        return [str(item) for item in ast.literal_eval(items)]
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return None


def _audio_path(cell: Any, root: str) -> str:
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes):  # A hub data set with audio inside.
        path = storage.cache_folder("audio") / hashlib.sha256(cell["bytes"]).hexdigest()[:32]
        if not path.exists():
            storage.write_bytes(str(path), cell["bytes"])
        return str(path)
    name = as_text(cell.get("path") if isinstance(cell, dict) else cell)
    return storage.join(root, name.strip().replace("\\", "/"))
