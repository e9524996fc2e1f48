import csv
import io
import zipfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.qa.submission import ANSWERS, SUBMISSION, read_answers, submission_files, which_to_submit
from tests.helpers import ask

TEXT = st.text(st.sampled_from("'=-+@ \t\r\n\",a") | st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)


def submit(folder, answers):
    for name, content in submission_files(answers).items():
        (folder / name).write_bytes(content)


def rows(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "-3 dB", "+2 semitones", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1"])
def test_a_formula_stays_text_and_the_job_says_which_file_to_submit(tmp_path, text):
    submit(tmp_path, {"=id": text})
    assert rows((tmp_path / ANSWERS).read_bytes())[1] == ["'=id", f"'{text}"]
    assert f"Submit {tmp_path / SUBMISSION}" in which_to_submit(str(tmp_path))


def test_plain_answers_are_the_same_in_both_files(tmp_path):
    submit(tmp_path, {"q-1": "'tis 3-4 dB"})
    assert zipfile.ZipFile(tmp_path / SUBMISSION).read(ANSWERS) == b"question,answer\r\nq-1,'tis 3-4 dB\r\n"
    assert which_to_submit(str(tmp_path)) == f"The answers are in {tmp_path / ANSWERS}"


def test_the_zip_holds_no_clock_time():
    (entry,) = zipfile.ZipFile(io.BytesIO(submission_files({"q": "x"})[SUBMISSION])).infolist()
    assert entry.date_time == (1980, 1, 1, 0, 0, 0)


@given(st.lists(TEXT, min_size=2, max_size=4))
@example(["=1", "'=1"])
@example(["'=1", "=1"])
@example([" a", "a"])
def test_any_choice_comes_back_exactly_from_both_files(tmp_path, choices):
    submit(tmp_path, {"-q": choices[0]})
    assert rows(zipfile.ZipFile(tmp_path / SUBMISSION).read(ANSWERS)) == [["question", "answer"], ["-q", choices[0]]]
    for name in (ANSWERS, SUBMISSION):
        assert read_answers(str(tmp_path / name), [ask(choices, id="-q")]) == {"-q": choices[0]}


def test_a_table_of_exact_text_is_read_as_it_is(tmp_path):
    (tmp_path / ANSWERS).write_text("question,answer\na,-3 dB\nb,'-' twice")
    questions = [ask(["-3 dB", "'-' twice"], id=name) for name in "ab"]
    assert read_answers(str(tmp_path / ANSWERS), questions) == {"a": "-3 dB", "b": "'-' twice"}
    assert "Submit" not in which_to_submit(str(tmp_path))


def test_a_zip_needs_one_whole_table(tmp_path):
    submit(tmp_path, {"q": "dog"})
    path = tmp_path / SUBMISSION
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.csv", "")
    with pytest.raises(UserError, match="holds 2 CSV files"):
        read_answers(str(path), [ask()])
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(UserError, match=r"submission\.zip, as a zip"):
        read_answers(str(path), [ask()])
