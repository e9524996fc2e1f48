"""Questions with several clips, a system prompt, and columns of their own."""

import base64
import csv
import io
import json
import pickle
from dataclasses import replace

import pyarrow.parquet
import pytest
import soundfile

from actors.compute import Compute
from earwitness.errors import UserError
from earwitness.models.prompt import Message
from earwitness.pocket.settings import require_one_clip_each
from earwitness.qa import contents
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings, make_prompt
from earwitness.qa.questions import read_questions, silenced, write_questions
from earwitness.qa.samples import as_sample
from earwitness.qa.scores import Scores, View
from earwitness.report.qa import answer_sections
from earwitness.rl.prompts import chat_prompt
from earwitness.tagger.routing import route
from earwitness.tagger.settings import Analyzers
from tests.helpers import CLIPS, ask, write_jsonl
from trainers.tagging import add_evidence

SHORT = PromptSettings("Q: {question}\n{choices}")
PAIR = CLIPS[:2]
PATHS = [clip.path for clip in PAIR]
ROW = {"question": "Is <audio> like <audio>?", "choices": ["yes", "<audio>"], "answer": "yes", "audios": PATHS}
OWN = {"system": "Be brief.", "Speaker-Id": {"Age": 7}}
LISTED = "\nA. yes\nB. <audio>"


@pytest.fixture
def load(tmp_path):
    return lambda row, family=None, settings=SHORT: load_questions(
        write_jsonl(tmp_path / "q.jsonl", [row]), family, settings
    )[0]


def test_tags_place_the_clips_and_without_tags_they_go_first(load):
    placed, first = (as_sample(load(ROW | change), SHORT) for change in (OWN, {"question": "Alike?"}))
    asked = Message("user", ("Q: ", "Is ", PAIR[0], " like ", PAIR[1], "?", LISTED))
    assert placed.messages == (Message("system", ("Be brief.",)), asked)
    assert first.messages == (Message("user", (*PAIR, f"Q: Alike?{LISTED}")),)
    with pytest.raises(UserError, match="line 1: the text has 1 <audio> tag for 2 audio files"):
        load(ROW | {"question": "Is <audio> loud?"})


def test_a_tag_is_text_beside_a_plain_path_and_a_place_beside_a_list_of_one(load):
    row = {"question": "<audio>?", "choices": ROW["choices"], "answer": "yes"}
    plain, listed = (as_sample(load(row | {"audio": cell}), SHORT) for cell in (PATHS[0], PATHS[:1]))
    assert plain.messages[0].parts == (PAIR[0], f"Q: <audio>?{LISTED}")
    assert listed.messages[0].parts == ("Q: ", PAIR[0], "?", LISTED)


@pytest.mark.parametrize("change", [{}, OWN, {"audios": PATHS[0], "question": "Why?"}])
def test_a_question_and_its_sample_make_one_prompt(load, family, change):
    settings, question = replace(SHORT, system="Listen.", thinking=False), load(ROW | change)
    prompt = make_prompt(family, question, settings, 5)
    assert prompt == chat_prompt(family, as_sample(question, settings), settings, 5)
    assert family.decode(prompt.ids).startswith(f"<|im_start|>system\n{change.get('system', 'Listen.')}")
    deaf = make_prompt(family, *silenced([question]), settings)
    assert (deaf.ids, deaf.clips) == (prompt.ids, tuple(clip.silenced() for clip in question.clips))


def test_rewards_get_the_rows_columns_and_the_choices_as_shown(load):
    question = pickle.loads(pickle.dumps(load(ROW | OWN | {"answer": "A"}))).reordered([1, 0])
    sample = as_sample(question, SHORT)
    assert sample.columns == ROW | OWN | {"choices": ["<audio>", "yes"]}
    assert (sample.reference, sample.source, sample.clips) == ("yes", question, PAIR)


@pytest.mark.parametrize("change", [{}, {"audios": PATHS[:1], "question": "Is <audio> loud?"}])
def test_a_written_file_is_read_back_whole(load, tmp_path, change):
    question = load(ROW | OWN | change)
    write_questions(path := str(tmp_path / "reservoir.jsonl"), [question])
    (again,) = load_questions(path, None, SHORT)
    assert (again, again.columns["Speaker-Id"]) == (question, {"Age": 7})


def test_csv_and_parquet_give_the_same_question(load, tmp_path):
    row = ROW | {"id": "q"}
    with (tmp_path / "q.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [row, [cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()]]
        )
    assert load_questions(str(tmp_path / "q.csv"), None, SHORT) == [load(row)]
    with open(PATHS[0], "rb") as first, open(PATHS[1], "rb") as second:
        inside = row | {"audios": [{"bytes": first.read()}, {"bytes": second.read()}]}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([inside]), path := str(tmp_path / "q.parquet"))
    assert contents.of_questions(load_questions(path, None, SHORT)) == contents.of_questions([load(row)])
    assert [question.answer for question in read_questions(path)] == ["yes"]


def test_every_clip_and_the_system_prompt_count_in_the_digest_and_other_columns_in_their_own(load):
    row = ROW | {"id": "q"}
    changes = [{}, {"audios": PATHS[::-1]}, {"audios": PATHS[:1] * 2}, {"system": "Be brief."}]
    assert len({contents.of_questions([load(row | change)]) for change in changes}) == len(changes)
    young, old = ([load(row | {"age": age})] for age in (7, 70))
    assert contents.of_questions(young) == contents.of_questions(old)
    assert contents.columns_digest(young) != contents.columns_digest(old)
    assert contents.columns_digest(young) == contents.columns_digest([load(row | {"age": 7, "audios": PATHS[::-1]})])


def test_every_clip_is_checked_cropped_and_counted(load, family):
    assert [clip.seconds for clip in load(ROW, family, replace(SHORT, crop_seconds=0.5)).clips] == [0.5, 0.5]
    with pytest.raises(UserError, match=r"line 1: .*gone\.wav"):
        load(ROW | {"audios": [PATHS[0], "gone.wav"]})
    tokens = len(make_prompt(family, load(ROW), SHORT).ids)
    with pytest.raises(UserError, match=f"has {tokens} tokens"):
        load(ROW, family, replace(SHORT, max_tokens=tokens - 1))


def test_a_new_pocket_model_refuses_several_clips(load):
    with pytest.raises(UserError, match="1 problem:\n  line 1: it has 2 clips"):
        require_one_clip_each("q.jsonl", [ask(), load(ROW)])


def test_the_tagger_gives_no_evidence_for_several_clips(load, tmp_path):
    question = load(ROW | {"question": "How many pauses are there?"})
    assert route(question.text, question.texts) == "silence"
    assert add_evidence([question], Analyzers(cache=str(tmp_path)), Compute()) == [question]


def test_the_report_plays_every_clip(load):
    question = load(ROW, settings=replace(SHORT, crop_seconds=1))
    scores = Scores(question.id, question.choices, "m", [View(range(2), [-2, -0.2], 1.0, 1)])
    (case,) = answer_sections([question], [scores])["cases"]
    played = soundfile.info(io.BytesIO(base64.b64decode(case["audio"].partition(",")[2])))
    assert played.duration == pytest.approx(3, abs=0.2)
