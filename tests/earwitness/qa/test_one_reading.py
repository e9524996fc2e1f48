"""A question file is read one way, or refused."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings, render
from earwitness.qa.questions import parse_questions, read_questions, write_questions
from earwitness.qa.submission import score
from earwitness.qa.views import keeps_order
from jobs import adqa_score
from tests.helpers import ask, write_jsonl, write_noise

FAULTS = Path(__file__).parents[2] / "data/faults"
ROW = {"audio": "tone.wav", "question": "What rings?", "choices": ["a phone", "a bell"], "answer": "a bell"}


def read(name, **settings):
    return read_questions(str(FAULTS / name), **settings)


def write_rows(folder, choices, answers):
    rows = [ROW | {"id": n, "choices": choices, "answer": answer} for n, answer in enumerate(answers)]
    return write_jsonl(folder / "q.jsonl", rows)


@pytest.mark.parametrize(
    ("name", "line", "meanings"),
    [
        ("numeric_choices.jsonl", 1, {"text": "1231", "index0": "2342", "index1": "1231"}),
        ("note_choices.csv", 2, {"text": "ACB", "letter": "CDC"}),
    ],
)
def test_answers_that_fit_two_ways_are_refused_until_the_setting_decides(name, line, meanings):
    with pytest.raises(UserError, match=f"{name}, line {line}: .*--answer-format to {' or '.join(meanings)}"):
        read(name)
    for form, answers in meanings.items():
        assert "".join(question.answer for question in read(name, answer_format=form)) == answers


def test_indices_that_alone_fit_every_row_are_taken_and_nothing_is_skipped(tmp_path):
    write_noise(tmp_path / "tone.wav")
    path = str(shutil.copy(FAULTS / "index_answers.jsonl", tmp_path))
    assert [q.answer for q in load_questions(path, None, PromptSettings(), skip_bad=True)] == ["2", "1", "a phone"]


@pytest.mark.parametrize(
    ("choices", "answers", "meant"),
    [
        (["1", "2", "3"], [1, 2, 3], ["1", "2", "3"]),
        (["A", "B", "C"], ["C", "A"], ["C", "A"]),
        (["x", "y", "z"], [0.0, None, 2.0], ["x", None, "z"]),
        (["x", "y", "z"], ["A", "(c)", "what?"], ["x", "z"]),
        (["x", "y", "z"], [0, 1, 0, 9], ["x", "y", "x"]),
        (["x", "y", "z"], ["B. y", "z", "A. z"], ["y", "z"]),
        (["A. x", "B. y"], ["B", "x", "B. y"], ["B. y", "A. x", "B. y"]),
        (["10", "20"], [20.0], ["20"]),
    ],
)
def test_one_reading_holds_for_the_file_and_other_rows_are_listed(tmp_path, choices, answers, meant):
    questions, problems = parse_questions(write_rows(tmp_path, choices, answers), None, need_answers=False)
    assert [question.answer if question.gold else None for question in questions] == meant
    assert len(problems) == len(answers) - len(meant)


@pytest.mark.parametrize(
    ("choices", "answers"),
    [
        (["1", "2", "3"], [1, 2, "a typo"]),
        (["1", "2", "3"], [1, 2] * 10 + [0]),
        (["2", "1"], [2.0]),
        (["x", "y", "z"], [0, 1, 2, 3]),
        (["B. x", "A. y"], ["A"]),
    ],
)
def test_a_stray_row_does_not_decide_between_readings(tmp_path, choices, answers):
    with pytest.raises(UserError, match="--answer-format"):
        parse_questions(write_rows(tmp_path, choices, answers), None, need_answers=True)


def test_a_setting_that_does_not_fit_is_named():
    with pytest.raises(UserError, match=r"line 1: the answer 'B', as an index from 0, .* answer_format"):
        read("no_id.jsonl", answer_format="index0")


@given(st.lists(st.sampled_from(["0", "1", "2", "A", "B", "A. x", "B. x", "nan"]), min_size=2, max_size=3, unique=True))
def test_a_file_that_we_write_reads_back_whatever_the_setting(tmp_path, choices):
    written = [ask(choices, gold=1)]
    write_questions(str(tmp_path / "q.jsonl"), written)
    for form in ("auto", "index0"):
        (question,) = read_questions(str(tmp_path / "q.jsonl"), answer_format=form)
        assert question.choices == tuple(choices)
        assert {question.texts[position] for position in question.gold} == {written[0].texts[1]}


def test_a_reservoir_of_format_1_gives_text(tmp_path):
    row = ROW | {"id": "1", "choices": ["2", "1"], "answer": "1", "mining_group": "recoverable"}
    assert read_questions(write_jsonl(tmp_path / "reservoir.jsonl", [row]))[0].gold == {1}


def test_a_rotated_view_has_one_label_a_line_and_the_submission_keeps_the_files_text():
    (question,) = read("labelled_choices.jsonl")
    assert "\nA. a bell\nB. a glass\nC. a phone\n" in render(question.reordered([1, 2, 0]))
    assert question.answer == "B. a bell"
    assert [score([question], {"1": text})["correct"] for text in ("B. a bell", "a bell", "a glass")] == [1, 1, 0]
    assert keeps_order(ask(["(A) x", "(B) y", "(C) A and B"]))


@pytest.mark.parametrize("label", ["A. ", "A) ", "(A) ", "a. ", "A: ", "[A] ", "A.", "1. ", "(1) "])
def test_labels_of_any_style_go(label):
    assert ask([label + "x", label.translate(str.maketrans("Aa1", "Bb2")) + "y"]).texts == ("x", "y")


@pytest.mark.parametrize(
    "choices",
    [
        *[("A:min/1", "B:7", "C:maj", "D:maj(2)/2"), ("A", "B", "C"), ("A minor", "B major"), ("1.5 s", "2.5 s")],
        *[("A. Lincoln", "G. Washington"), ("A. x", "B. y", "z"), ("A dog", "B flat"), ("A.", "B.")],
    ],
)
def test_other_choices_lose_nothing(choices):
    assert ask(choices).texts == choices


@pytest.mark.parametrize(
    "table",
    [
        "A,B,N\nyes,no,12",
        "N,b,a,X\n12,no,yes,3",
        "choice_a,choice_b,choice_c,choice_d\nyes,no,NaN,nan",
        "choices\n\"['yes', 'no', nan, None]\"",
        'choices\n"[""yes"", ""no"", NaN, null]"',
        "A,B,choice\nyes,no,A",
    ],
)
def test_padding_and_unrelated_columns_are_no_choices(tmp_path, table):
    (tmp_path / "q.csv").write_text("audio,question,{}\na.wav,Q,{}".format(*table.split("\n")))
    assert read_questions(str(tmp_path / "q.csv"))[0].choices == read("nan_choices.jsonl")[0].choices == ("yes", "no")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"choices": None, "A": "a bell", "B": "y", "D": "z"}, "a column d but no c"),
        ({"choices": "[\"it's\" 'a bell', 'c']"}, "not a list"),
        ({"answer_gt": "a phone"}, "answer and answer_gt differ"),
        ({"answer_format": "roman"}, "the answer_format is 'roman'"),
    ],
)
def test_a_row_that_could_mean_two_things_is_refused(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [ROW | row]))


@pytest.mark.parametrize("name", ["no_id.jsonl", "dcase2025_columns.jsonl"])
def test_other_layouts_are_read(name):
    (question,) = read(name)
    assert (question.clip.path, question.texts, question.gold) == (f"{FAULTS}/tone.wav", ("a phone", "a bell"), {1})


@given(st.permutations([ROW, ROW, ROW | {"answer": "a phone"}, ROW | {"audio": "b.wav"}, ROW | {"question": "?"}]))
def test_made_up_ids_do_not_depend_on_the_order_of_rows(tmp_path, rows):
    files = [write_jsonl(tmp_path / "a.jsonl", rows), write_jsonl(tmp_path / "b.jsonl", sorted(rows, key=str))]
    first, second = ({question.id: question for question in read_questions(file)} for file in files)
    assert first == second
    assert len(first) == len(rows)
    unanswered = write_jsonl(tmp_path / "c.jsonl", [row | {"answer": None} for row in rows])
    assert {question.id for question in read_questions(unanswered)} == set(first)


def test_an_id_that_only_some_rows_lack_is_a_problem(tmp_path):
    with pytest.raises(UserError, match="line 2: there is no id"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [ROW | {"id": 0}, ROW]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": 1}\n{"id": 2, "answer": "x", "answer": "y"}', "line 2: the key 'answer'"),
        ('[\n{"a": "}\\":{", "b": {"a": 1}},\n{"b": {"c": 1,\n"\\u0063": 2}}\n]', "line 4: the key 'c'"),
        ('{\n"q1": {"a": 1},\n"q1": {"a": 2}}', "line 3: the key 'q1'"),
    ],
)
def test_a_key_twice_is_refused(tmp_path, text, message):
    (tmp_path / "q.json").write_text(text)
    with pytest.raises(UserError, match=f"q.json, {message} comes twice"):
        read_questions(str(tmp_path / "q.json"))


def write_parquet(path, cells):
    rows = [ROW | {"id": str(n), "audio": cell} for n, cell in enumerate(cells)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=2)
    return str(path)


@pytest.mark.parametrize("pack", [lambda data: {"bytes": data, "path": None}, lambda data: data])
def test_scoring_reads_no_audio_from_a_parquet_file(tmp_path, monkeypatch, capsys, pack):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = write_parquet(tmp_path / "q.parquet", [pack(np.random.default_rng(n).bytes(100_000)) for n in range(5)])
    metadata = pyarrow.parquet.read_metadata(path)
    with open(path, "r+b") as file:  # Reading any of the audio would now fail.
        for group in range(metadata.num_row_groups):
            column = metadata.row_group(group).column(0)
            file.seek(column.dictionary_page_offset)
            file.write(b"\xff" * column.total_compressed_size)
    answers = write_jsonl(tmp_path / "answers.jsonl", [{"id": 3, "answer": "a bell"}])
    adqa_score.main(["--questions", path, "--answers", answers])
    assert json.loads(capsys.readouterr().out)["accuracy"] == 20
    assert not (tmp_path / "cache").exists()
    with pytest.raises(UserError, match=r"q\.parquet as Parquet"):
        load_questions(path, None, PromptSettings())


def test_each_row_gets_its_own_embedded_audio_in_a_private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cells = [{"bytes": data, "path": "beside.wav"} for data in (b"one", None, b"three", b"four", b"one")]
    questions, _ = parse_questions(write_parquet(tmp_path / "q.parquet", cells), None, need_answers=True)
    (tmp_path / "beside.wav").write_bytes(b"two")
    assert [Path(q.clip.path).read_bytes() for q in questions] == [b"one", b"two", b"three", b"four", b"one"]
    assert stat.S_IMODE(Path(questions[0].clip.path).parent.stat().st_mode) == 0o700
