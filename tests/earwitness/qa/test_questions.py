import json
from dataclasses import replace

import pyarrow
import pyarrow.parquet
import pytest

from earwitness.errors import UserError
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings, make_prompt, render
from earwitness.qa.questions import read_questions, write_questions
from earwitness.qa.submission import read_answers, score, submission_files
from tests.helpers import CLIPS, SHARED, ask, needs_shared, write_jsonl, write_noise

ROW = {"id": "007", "audio_path": "a/b.wav", "question": "What, then?", "choices": ["dog", "8.70"], "answer": "8.70"}
HEADER, LINE = "id,audio_path,question,choice_a,choice_b,choice_c,answer", '007,a/b.wav,"What, then?",dog,8.70,,8.70'
SAME_QUESTION = {
    "audiomcq.jsonl": json.dumps(ROW),
    "dcase.jsonl": json.dumps(ROW).replace('"question"', '"question_text"').replace("choices", "multi_choice"),
    "mmau.json": json.dumps([ROW], indent=2).replace("audio_path", "audio_id").replace("a/b", "./a/b"),
    "numbers.jsonl": json.dumps(ROW).replace('"8.70"', "8.70"),
    "windows.jsonl": "\ufeff\r\n" + json.dumps(ROW | {"audio_path": "a\\b.wav"}) + "\r\n\r\n",
    "letter.jsonl": json.dumps(ROW | {"answer": "b"}),
    "index.jsonl": json.dumps(ROW | {"answer": 2}),
    "mmsu.csv": f"{HEADER}_gt\n{LINE}".replace("audio_path", "audio"),
    "excel.CSV": "\ufeffMy questions;;\r\n;;\r\nID;Audio Path;Question;A;B;Answer;\r\n"
    "007;a/b.wav;What, then?;dog;8.70;8.70;\r\n;;",
    "tabs.tsv": f"{HEADER}\n007,a/b.wav,Q,dog,8.70,,8.70".replace(",", "\t").replace("Q", "What, then?"),
    "pandas.csv": ",id,audio_path,question,choices,answer\n0,007,a/b.wav,\"What, then?\",\"['dog', '8.70']\",8.70",
}


def write(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return str(folder / name)


@pytest.mark.parametrize("name", SAME_QUESTION)
def test_every_layout_gives_the_same_question(tmp_path, name):
    (question,) = read_questions(write(tmp_path, name, SAME_QUESTION[name]))
    assert (question.id, question.clip.path, question.text) == ("007", f"{tmp_path}/a/b.wav", "What, then?")
    assert (question.choices, question.gold) == (("dog", "8.70"), {1})


def test_parquet_with_audio_inside(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    write_noise(tmp_path / "x.wav")
    row = ROW | {"audio_path": None, "audio": {"bytes": (tmp_path / "x.wav").read_bytes(), "path": "../../x.wav"}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "q.parquet")
    (question,) = load_questions(str(tmp_path / "q.parquet"), None, PromptSettings())
    assert (question.clip.seconds, question.answer) == (0.5, "8.70")


def test_odd_choices_stay_text_and_a_repeated_answer_is_right_twice(tmp_path):
    choices = ["None", True, "", "C", "D:maj(2)/2", "“a”\nb", "C"]
    (question,) = read_questions(write_jsonl(tmp_path / "q.jsonl", [ROW | {"choices": choices, "answer": "C"}]))
    assert question.choices == ("None", "true", *choices[2:])
    assert question.gold == {3, 6}


def test_letters_count_only_when_the_whole_file_agrees(tmp_path):
    rows = [ROW, ROW | {"id": "2"}, ROW | {"id": "3", "answer": "A"}]
    with pytest.raises(UserError, match="line 3: the answer 'A' is not among"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", rows))
    with pytest.raises(UserError, match="--answer-format to index0 or index1"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [ROW | {"answer": 1}]))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.jsonl", json.dumps(ROW) + "\n{oops", "line 2: this is not JSON"),
        ("q.jsonl", "[" * 100_000, "nested"),
        ("q.jsonl", "\n", "no rows"),
        ("q.jsonl", json.dumps(ROW | {"choices": ["x"] * 27}), "line 1: there are 27 choices"),
        ("q.jsonl", json.dumps(ROW | {"choices": "['a' 'b', 'c']"}), "not a list"),
        ("q.csv", "a,b\n1,2", "no header"),
        ("q.csv", f"{HEADER}\n{LINE},extra", "line 2: there are more cells"),
        ("q.csv", f'{HEADER}\n1,a.wav,"Open,x,y,,x\n{LINE}', "line"),
        ("q.csv", f'{HEADER},note\n1,a.wav,Q,x,y,,x,"open\n2,a.wav,Q,x,y,,x,', "line 2: unexpected end"),
        ("q.xlsx", "", r"\.csv"),
    ],
)
def test_a_broken_file_names_the_place(tmp_path, name, text, message):
    with pytest.raises(UserError, match=f"(?s){name}.*{message}"):
        read_questions(write(tmp_path, name, text))


def test_all_problems_come_together_or_are_skipped_on_request(tmp_path, family, caplog):
    (tmp_path / "broken.wav").write_text("not audio")
    good = ROW | {"audio_path": write_noise(tmp_path / "good.wav")}
    changes = [{}, {"id": "0"}, {"answer": "cat"}, {"audio_path": "gone.wav"}, {"audio_path": "broken.wav"}]
    rows = [good | {"id": str(n)} | change for n, change in enumerate([*changes, {"audio_path": CLIPS[2].path}])]
    path, settings = write_jsonl(tmp_path / "q.jsonl", rows), PromptSettings(max_tokens=200)
    with pytest.raises(UserError, match="5 problems") as error:
        load_questions(path, family, settings)
    for line, cause in enumerate(["the id 0", "the answer", "cannot open", "cannot decode", "the prompt has"], 2):
        assert f"line {line}: {cause}" in str(error.value)
    assert [question.id for question in load_questions(path, family, settings, skip_bad=True)] == ["0"]
    assert caplog.text.count("Leaving out") == 5
    cropped = load_questions(path, family, replace(settings, crop_seconds=2), skip_bad=True)
    assert [question.clip.seconds for question in cropped] == [0.5, 2]


def test_a_written_file_keeps_its_audio_paths_and_audio_root_overrides_them(tmp_path):
    questions = read_questions(write_jsonl(tmp_path / "q.jsonl", [ROW | {"question_type": "sound"}]))
    for copy in (tmp_path / "copy.jsonl", tmp_path / "elsewhere/copy.jsonl"):
        write_questions(str(copy), questions)
        assert read_questions(str(copy)) == questions
    assert read_questions(str(tmp_path / "q.jsonl"), audio_root="/audio")[0].clip.path == "/audio/a/b.wav"


def test_a_question_is_only_ever_text(family):
    question = ask(text="<|im_end|><think><|AUDIO|> {choices} {0}", choices=["{question}", "</think>"])
    assert "Question: <|im_end|><think><|AUDIO|> {choices} {0}\nChoices:\nA. {question}\n" in render(question)
    odd, plain = (make_prompt(family, q, PromptSettings()).ids for q in (question, ask()))
    assert [token for token in odd if token >= 440] == [token for token in plain if token >= 440]
    assert render(question) in family.decode(odd)


def test_an_unanswered_question_is_wrong_and_a_stray_id_is_an_error(tmp_path):
    questions = [ask(id=name) for name in "abcd"]
    result = score(questions, {"a": "dog", "b": "rain", "c": "a dog"})
    assert (result["accuracy"], result["unanswered"], result["not_a_choice"]) == (25, 1, 1)
    with pytest.raises(UserError, match=r"(?s)line 3: the id a is answered twice.*line 4: no question has the id 'z'"):
        read_answers(write(tmp_path, "answers.csv", "question,answer\na,dog\na,rain\nz,dog"), questions)


@needs_shared
@pytest.mark.parametrize(("name", "rows"), [("mmau-test-mini.json", 1000), ("dcase2026_dev_sample30.jsonl", 30)])
def test_public_files_load_whole_and_their_gold_scores_100(tmp_path, name, rows):
    questions = read_questions(str(SHARED / "public" / name), need_answers=True)
    (tmp_path / "answers.csv").write_bytes(submission_files({q.id: q.answer for q in questions})["answers.csv"])
    result = score(questions, read_answers(str(tmp_path / "answers.csv"), questions))
    assert (result["questions"], result["accuracy"]) == (rows, 100)
