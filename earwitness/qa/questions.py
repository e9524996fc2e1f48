"""Question files: DCASE, AudioMCQ, MMAU, MMAR and MMSU layouts, through one reader with no flag."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from earwitness.data import digests, storage
from earwitness.data.audio import Clip
from earwitness.data.columns import Columns, leave_out
from earwitness.data.row_audio import RowAudio, audio_of
from earwitness.data.tables import Row, as_text, column_name, json_lines, read_table
from earwitness.errors import UserError, report_or_skip, require
from earwitness.qa.choices import LETTERS, choice_columns, read_choices, without_labels
from earwitness.qa.gold import Answer, AnswerFormat, find_gold
from earwitness.rl.samples import AUDIO_TAG, require_a_clip_a_tag

MOST_CHARACTERS = 1_000_000

ID_COLUMNS = ("id", "question_id")
AUDIO_COLUMNS = ("audio_path", "audio_id", "audio", "audio_url", "audios")
_TEXT = ("question_text", "question")
_ANSWER = ("answer", "answer_gt")
_FORMAT = "answer_format"
_OPTIONAL = {
    "source": ("source_dataset", "dataset", "source"),
    "kind": ("question_type", "task", "task_name", "modality", "category"),
    "reasoning": ("reasoning", "gemini_cot"),
    "group": ("mining_group",),
    "system": ("system",),
}
_REWRITTEN = {*ID_COLUMNS, *AUDIO_COLUMNS, *_TEXT, *_OPTIONAL["reasoning"], *_OPTIONAL["group"], "system"}
"""Columns that `write_questions` gives under names of its own."""


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    clip: Clip
    """The first of its clips. Its length is 0 until `load_questions` has opened the file."""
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
    later_clips: tuple[Clip, ...] = ()
    inline_clips: bool = False
    """Whether <audio> tags in the text place the clips. If not, they go first."""
    system: str = ""
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The row's own, for rewards, less those of the choices and the answer, which reordering would make wrong."""

    @property
    def clips(self) -> tuple[Clip, ...]:
        return (self.clip, *self.later_clips)

    @property
    def seconds(self) -> float:
        return sum(clip.seconds for clip in self.clips)

    @property
    def is_simple(self) -> bool:
        """Whether it is one clip before a text, with no system prompt of its own."""
        return not (self.later_clips or self.inline_clips or self.system)

    @property
    def answer(self) -> str:
        return self.choices[min(self.gold)]

    @property
    def texts(self) -> tuple[str, ...]:
        """The choices as a model reads them: less any labels of the file's own, as in "B. a bell"."""
        return without_labels(self.choices)

    def with_clips(self, clips: Iterable[Clip]) -> "Question":
        first, *later = clips
        return replace(self, clip=first, later_clips=tuple(later))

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
    rows = read_table(location, _TEXT)
    has_ids = any(row.get(ID_COLUMNS) is not None for row in rows)
    parsed, problems = [], []
    places: dict[str, str] = {}
    for row, audio in zip(rows, audio_of(location, rows, AUDIO_COLUMNS, audio_root, extract_audio), strict=True):
        try:
            question = _question(row, audio, has_ids)
            if question.inline_clips and extract_audio:  # Audio that is left inside a Parquet file is not counted.
                require_a_clip_a_tag(question.text.count(AUDIO_TAG), len(question.clips))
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
    storage.write_bytes(location, json_lines(_record(question, beside) for question in questions))


def audio_cell(question: Question, beside: str = "") -> str | list[str]:
    """Its paths, as a question file gives them."""
    paths = [clip.path.removeprefix(beside) for clip in question.clips]
    return paths if question.later_clips or question.inline_clips else paths[0]


def silenced(questions: Iterable[Question]) -> list[Question]:
    return [question.with_clips(clip.silenced() for clip in question.clips) for question in questions]


def _record(q: Question, beside: str) -> dict[str, Any]:
    record = (
        {"id": q.id, "audio_path": audio_cell(q, beside), "question": q.text, "choices": q.choices}
        | ({"answer": q.answer, _FORMAT: "text"} if q.gold else {})
        | {columns[0]: getattr(q, name) for name, columns in _OPTIONAL.items() if getattr(q, name)}
    )
    return record | leave_out(q.columns, _REWRITTEN | record.keys())


def _question(row: Row, audio: RowAudio, has_ids: bool) -> Question:
    paths = audio.paths()
    identifier, text = as_text(row.get(ID_COLUMNS)).strip(), _tidied(row.get(_TEXT))
    for value, names in ((identifier or not has_ids, ID_COLUMNS), (paths, AUDIO_COLUMNS), (text, _TEXT)):
        require(value, f"there is no {' or '.join(names)}. Fill in one of them.")
    choices = read_choices(row, as_text(row.get(_ANSWER)))
    require(2 <= len(choices) <= len(LETTERS), f"there are {len(choices)} choices. Give 2 to {len(LETTERS)}.")
    require(
        len(text) + sum(map(len, choices)) <= MOST_CHARACTERS,
        f"the question and its choices have over {MOST_CHARACTERS:,} characters. Shorten them.",
    )
    optional: dict[str, Any] = {name: as_text(row.get(names)) for name, names in _OPTIONAL.items()}
    optional["system"] = _tidied(optional["system"])
    first, *later = (Clip(path, samples=0) for path in paths)
    return Question(
        identifier or _make_id(audio.names, text, choices),
        first,
        text,
        choices,
        place=row.place,
        later_clips=tuple(later),
        # Beside one plain path, a tag is text like any other HTML.
        inline_clips=AUDIO_TAG in text and (audio.is_list or audio.column == "audios"),
        columns=Columns.of(row, {*choice_columns(row), *_ANSWER, _FORMAT}, audio.as_column(paths)),
        **optional,
    )


def _tidied(cell: Any) -> str:
    return as_text(cell).replace("\r\n", "\n").strip()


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


def _make_id(names: Sequence[str], text: str, choices: Sequence[str]) -> str:
    """The answer is no part of it, so that a file gets the same ids with and without its answers."""
    return "q" + digests.of_values([*map(posixpath.normpath, names or [""]), text, choices])[:12]


def _number_repeats(questions: Sequence[Question]) -> list[Question]:
    """Rows that were given one id are numbered by what else they hold, and not by their order."""
    numbered = list(questions)
    seen: Counter[str] = Counter()
    for index, question in sorted(enumerate(questions), key=lambda pair: _other_contents(pair[1])):
        seen[question.id] += 1
        if seen[question.id] > 1:
            numbered[index] = replace(question, id=f"{question.id}-{seen[question.id]}")
    return numbered


def _other_contents(question: Question) -> tuple[list[int], str, str]:
    return sorted(question.gold), question.kind, question.system
