"""Question files: DCASE, AudioMCQ, MMAU, MMAR and MMSU layouts, through one reader with no flag."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from earwitness.data import digests, storage
from earwitness.data.audio import Clip
from earwitness.data.tables import Row, as_text, column_name, is_parquet, json_lines, read_table
from earwitness.errors import UserError, report_or_skip, require
from earwitness.qa.choices import LETTERS, read_choices, without_labels
from earwitness.qa.gold import Answer, AnswerFormat, find_gold

MOST_CHARACTERS = 1_000_000

ID_COLUMNS = ("id", "question_id")
_AUDIO = ("audio_path", "audio_id", "audio", "audio_url")
_TEXT = ("question_text", "question")
_ANSWER = ("answer", "answer_gt")
_FORMAT = "answer_format"
_OPTIONAL = {
    "source": ("source_dataset", "dataset", "source"),
    "kind": ("question_type", "task", "task_name", "modality", "category"),
    "reasoning": ("reasoning", "gemini_cot"),
    "group": ("mining_group",),
}


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    clip: Clip
    """Its length is 0 until `load_questions` has opened the file."""
    text: str
    choices: tuple[str, ...]
    """Exactly as in the file, which is how a submission must give them."""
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

    @property
    def texts(self) -> tuple[str, ...]:
        """The choices as a model reads them: less any labels of the file's own, as in "B. a bell"."""
        return without_labels(self.choices)

    def reordered(self, order: Sequence[int]) -> "Question":
        """The same question with the choice at `order[n]` in position n."""
        gold = frozenset(position for position, index in enumerate(order) if index in self.gold)
        return replace(self, choices=tuple(self.choices[index] for index in order), gold=gold)


def read_questions(
    location: str, audio_root: str | None = None, need_answers: bool = False, answer_format: AnswerFormat = "auto"
) -> list[Question]:
    """Read a file whose rows are all sound, without opening its audio, even if that is inside it."""
    questions, problems = parse_questions(location, audio_root, need_answers, answer_format, extract_audio=False)
    return report_or_skip(location, problems, questions)


def parse_questions(
    location: str,
    audio_root: str | None,
    need_answers: bool,
    answer_format: AnswerFormat = "auto",
    extract_audio: bool = True,
) -> tuple[list[Question], list[str]]:
    """The sound rows, and what is wrong with each of the others."""
    root = storage.absolute(audio_root) if audio_root else posixpath.dirname(storage.absolute(location))
    rows = read_table(location, _TEXT)
    has_ids = any(row.get(ID_COLUMNS) is not None for row in rows)
    parsed, problems = [], []
    places: dict[str, str] = {}
    for row, embedded in zip(rows, _embedded_audio(location, rows, extract_audio), strict=True):
        try:
            question = _question(row, root, embedded, has_ids)
            answer = _answer(row, question, answer_format)
            if has_ids and question.id in places:
                raise UserError(f"the id {question.id} is also on {places[question.id]}. Change one.")
            places[question.id] = row.place
            parsed.append((question, answer))
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    answers = [answer for _, answer in parsed]
    if need_answers and parsed:
        require(any(answer.text for answer in answers), f"{location} gives no answers. Add an `answer` column.")
    questions = []
    for (question, answer), gold in zip(parsed, find_gold(location, answers), strict=True):
        if gold or not (answer.text or need_answers):
            questions.append(replace(question, gold=gold))
        else:
            problems.append(f"{question.place}: {answer.problem}")
    return questions if has_ids else _number_repeats(questions), problems


def write_questions(location: str, questions: Iterable[Question]) -> None:
    """Write JSONL in AudioMCQ's layout. Audio beside the file keeps a relative path, so both can move."""
    beside = posixpath.dirname(storage.absolute(location)) + "/"
    records = (
        {"id": q.id, "audio_path": q.clip.path.removeprefix(beside), "question": q.text, "choices": q.choices}
        | ({"answer": q.answer, _FORMAT: "text"} if q.gold else {})
        | {columns[0]: getattr(q, name) for name, columns in _OPTIONAL.items() if getattr(q, name)}
        for q in questions
    )
    storage.write_bytes(location, json_lines(records))


def silenced(questions: Iterable[Question]) -> list[Question]:
    return [replace(question, clip=question.clip.silenced()) for question in questions]


def _question(row: Row, root: str, embedded: str | None, has_ids: bool) -> Question:
    name = _audio_name(row)
    identifier, text = as_text(row.get(ID_COLUMNS)).strip(), as_text(row.get(_TEXT)).replace("\r\n", "\n").strip()
    for value, names in ((identifier or not has_ids, ID_COLUMNS), (embedded or name, _AUDIO), (text, _TEXT)):
        require(value, f"there is no {' or '.join(names)}. Fill in one of them.")
    choices = read_choices(row, as_text(row.get(_ANSWER)))
    require(2 <= len(choices) <= len(LETTERS), f"there are {len(choices)} choices. Give 2 to {len(LETTERS)}.")
    require(
        len(text) + sum(map(len, choices)) <= MOST_CHARACTERS,
        f"the question and its choices have over {MOST_CHARACTERS:,} characters. Shorten them.",
    )
    source, kind, reasoning, group = (as_text(row.get(names)) for names in _OPTIONAL.values())
    identifier = identifier or _make_id(name, text, choices)
    clip = Clip(embedded or storage.join(root, name), samples=0)
    return Question(identifier, clip, text, choices, frozenset(), source, kind, reasoning, group, place=row.place)


def _answer(row: Row, question: Question, default: AnswerFormat) -> Answer:
    require(
        len({as_text(row.get([name])).strip() for name in _ANSWER} - {""}) < 2,
        f"{' and '.join(_ANSWER)} differ. Remove the column that is not the right answer.",
    )
    # A reservoir always gives text, though one of format 1 does not say so.
    stated = column_name(as_text(row.get([_FORMAT]))) or ("text" if question.group else default)
    for known in get_args(AnswerFormat):
        if stated == known:
            return Answer(as_text(row.get(_ANSWER)), question.choices, known, row.place)
    raise UserError(f"the {_FORMAT} is {stated!r}. Give one of {', '.join(get_args(AnswerFormat))}.")


def _make_id(audio: str, text: str, choices: Sequence[str]) -> str:
    """The answer is no part of it, so that a file gets the same ids with and without its answers."""
    return "q" + digests.of_values([posixpath.normpath(audio), text, choices])[:12]


def _number_repeats(questions: Sequence[Question]) -> list[Question]:
    """Rows that were given one id are numbered by what else they hold, and not by their order."""
    numbered = list(questions)
    seen: Counter[str] = Counter()
    for index, question in sorted(enumerate(questions), key=lambda pair: (sorted(pair[1].gold), pair[1].kind)):
        seen[question.id] += 1
        if seen[question.id] > 1:
            numbered[index] = replace(question, id=f"{question.id}-{seen[question.id]}")
    return numbered


def _audio_name(row: Row) -> str:
    cell = row.get(_AUDIO)
    return as_text(cell.get("path") if isinstance(cell, dict) else cell).strip().replace("\\", "/")


def _embedded_audio(location: str, rows: Sequence[Row], extract: bool) -> Iterable[str | None]:
    """For each row of a Parquet file with audio inside: the audio's copy in the cache or, unextracted, a name."""
    if is_parquet(location):
        from earwitness.data import parquet

        for column in parquet.binary_columns(location):
            name = column_name(column.partition(".")[0])
            if name in _AUDIO and not all(row.get(_AUDIO[: _AUDIO.index(name)]) for row in rows):
                if extract:
                    return (_cached(cell) if cell else None for cell in parquet.stream_column(location, column))
                return (None if _audio_name(row) else f"{location}#{row.place}" for row in rows)
    return [None] * len(rows)


def _cached(audio: bytes) -> str:
    path = storage.cache_folder("audio") / digests.of_bytes(audio)
    if not path.exists():
        storage.write_bytes(str(path), audio)
    return str(path)
