import csv
import json
from pathlib import Path

import pyarrow.parquet
import pytest

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.models.prompt import Message
from earwitness.rl.prompts import ChatSettings
from earwitness.rl.samples import load_samples, samples_digest, single_sample

FAULTS = Path(__file__).parents[2] / "data/faults"
NAMES = ["tone.wav", "gsm.wav"]
TAGGED = [{"role": "user", "content": "<audio>or<audio>Which?"}]
ROW = {"messages": TAGGED, "audios": NAMES, "solution": "8.70"}
USUAL = ChatSettings()


def parts(first, second):
    text = {"type": "text"}
    content = [{"type": "audio"} | first, text | {"text": "or"}, {"type": "audio"} | second, text | {"text": "Which?"}]
    return [{"role": "user", "content": content}]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def load(rows, suffix="jsonl", family=None, settings=USUAL, root=FAULTS, **options):
        path = tmp_path / f"rows.{suffix}"
        if suffix == "parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(rows)), path)
        elif suffix == "csv":
            with path.open("w", newline="") as file:
                cells = ([cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows)
                csv.writer(file).writerows([rows[0], *cells])
        else:
            path.write_text("\n".join(map(json.dumps, rows)))
        return load_samples(str(path), family, settings, str(root), **options)

    return load


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "row",
    [
        ROW,
        {"messages": [*TAGGED, {"role": "Assistant ", "content": "8.70"}], "audios": NAMES},
        {"prompt": TAGGED, "audios": NAMES, "reward_model": {"ground_truth": "8.70"}},
        {"prompt": parts({"audio": NAMES[0]}, {"path": NAMES[1]}), "solution": "8.70"},
        {"messages": parts({}, {"url": f"file://{FAULTS}/gsm.wav"}), "audio": NAMES[0], "solution": "8.70"},
        {"prompt": "<audio>or<audio>Which?", "audios": NAMES, "solution": "8.70"},
    ],
)
def test_every_layout_gives_one_sample(load, row, suffix):
    (sample,) = load([row], suffix)
    tone, gsm = (Clip.probe(str(FAULTS / name)) for name in NAMES)
    assert (sample.id, sample.reference) == ("1", "8.70")
    assert sample.messages == (Message("user", (tone, "or", gsm, "Which?")),)


def test_columns_keep_their_names_and_values_for_rewards(load):
    own = {"ID": "007", "solution": [1.5, 2], "ground-truth": {"Weight": 2}}
    (sample,) = load([{"messages": TAGGED, "Audios": NAMES} | own])
    assert (sample.id, sample.reference) == ("007", "[1.5, 2]")
    assert sample.columns == own | {"Audios": [str(FAULTS / name) for name in NAMES]}


def test_ids_may_repeat_or_be_missing_and_come_out_distinct(load):
    samples = load([ROW | own for own in ({}, {"id": "a"}, {"id": "a"}, {"id": 1}, {"id": "a-2"}, {})])
    assert [sample.id for sample in samples] == ["1-2", "a", "a-3", "1", "a-2", "6"]


def test_a_system_column_opens_the_chat_and_silence_keeps_all_but_the_sound(load):
    (sample,) = load([ROW | {"system": "Be brief."}])
    assert sample.chat() == sample.silenced().chat() == [{"role": "system", "content": "Be brief."}, *TAGGED]
    assert sample.silenced().clips == [Clip("", clip.samples, silent=True) for clip in sample.clips]


def test_the_digest_follows_text_sound_and_columns_but_not_where_audio_is(load, tmp_path):
    for name in NAMES:
        (tmp_path / f"moved_{name}").write_bytes((FAULTS / name).read_bytes())
    moved = load([ROW | {"audios": [f"moved_{name}" for name in NAMES]}], root=tmp_path)
    assert samples_digest(moved) == samples_digest(load([ROW]))
    changes = [{}, {"audios": NAMES[::-1]}, {"solution": "8.7"}, {"Speaker": 1}, {"messages": "<audio><audio>or"}]
    assert len({samples_digest(load([ROW | change])) for change in changes}) == len(changes)


@pytest.mark.parametrize("wrap", [lambda audio: audio, lambda audio: {"bytes": audio, "path": "gone.wav"}])
def test_audio_inside_parquet_alone_or_in_a_list(load, wrap):
    cells = [wrap((FAULTS / name).read_bytes()) for name in NAMES]
    wanted = [Clip.probe(str(FAULTS / name)).digest for name in NAMES]
    samples = load([{"prompt": "?", "audios": own} for own in (cells, [], cells[1:])], "parquet")
    samples += load([{"prompt": "?", "audio": cells[0]}], "parquet")
    assert [[clip.digest for clip in sample.clips] for sample in samples] == [wanted, [], wanted[1:], wanted[:1]]
    assert samples[-1].columns == {"audio": samples[-1].clips[0].path}


def test_clips_are_cropped_and_a_prompt_over_the_limit_is_named(load, family):
    (sample,) = load([ROW], family=family, settings=ChatSettings(crop_seconds=0.25))
    assert [clip.seconds for clip in sample.clips] == [0.25, 0.25]
    tokens = len(family.chat(load([ROW])[0].messages).ids)
    assert load([ROW], family=family, settings=ChatSettings(max_tokens=tokens))
    with pytest.raises(UserError, match=f"line 1: the prompt has {tokens} tokens"):
        load([ROW], family=family, settings=ChatSettings(max_tokens=tokens - 1))


def test_a_single_sample_needs_no_tags():
    paths = [str(FAULTS / name) for name in NAMES]
    tone, gsm = map(Clip.probe, paths)
    assert single_sample("Which?", paths, None, USUAL).messages == (Message("user", (tone, gsm, "Which?")),)
    assert single_sample("<audio>or<audio>", paths, None, USUAL).messages == (Message("user", (tone, "or", gsm)),)
    with pytest.raises(UserError, match="1 <audio> tag for 2 audio files"):
        single_sample("<audio>", paths, None, USUAL)
    with pytest.raises(UserError, match=r"gone\.wav"):
        single_sample("?", ["gone.wav"], None, USUAL)


def test_audio_is_found_beside_the_file(load):
    (sample,) = load_samples(str(FAULTS / "chat_rows.jsonl"), None, USUAL)
    assert ([clip.seconds for clip in sample.clips], sample.reference) == ([1], "B")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"audios": NAMES[:1]}, "2 <audio> tags for 1 audio file"),
        ({"messages": [{"role": "user", "content": "Which?"}]}, "0 <audio> tags for 2 audio files"),
        ({"audios": ["tone.wav", "cut_short.mp3"]}, "cut_short.mp3 is cut short"),
        ({"audios": ["tone.wav", None]}, "names no file"),
        ({"messages": []}, "no messages"),
        ({"messages": [TAGGED[0] | {"role": "human"}]}, "role 'human'"),
        ({"messages": [TAGGED[0] | {"role": "assistant"}]}, "no turn of the user"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "type 'image'"),
        ({"messages": [{"role": "user"}]}, "no `content`"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_or_left_out_on_request(load, change, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        load([ROW, ROW | change])
    assert [sample.id for sample in load([ROW, ROW | change, ROW], skip_bad=True)] == ["1", "3"]
