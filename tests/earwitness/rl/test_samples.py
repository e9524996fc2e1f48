import csv
import json
from pathlib import Path

import pyarrow.parquet
import pytest

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.rl.samples import Message, load_samples

FAULTS = Path(__file__).parents[1] / "data/faults"
NAMES = ["tone.wav", "gsm.wav"]
TAGGED = [{"role": "user", "content": "<audio>or<audio>Which?"}]
ROW = {"messages": TAGGED, "audios": NAMES, "solution": "8.70"}


def parts(first, second):
    text = {"type": "text"}
    content = [{"type": "audio"} | first, text | {"text": "or"}, {"type": "audio"} | second, text | {"text": "Which?"}]
    return [{"role": "user", "content": content}]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def load(rows, suffix="jsonl", **options):
        path = tmp_path / f"rows.{suffix}"
        if suffix == "parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(rows)), path)
        elif suffix == "csv":
            with path.open("w", newline="") as file:
                cells = ([cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows)
                csv.writer(file).writerows([rows[0], *cells])
        else:
            path.write_text("\n".join(map(json.dumps, rows)))
        return load_samples(str(path), str(FAULTS), **options)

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


def test_other_columns_keep_their_values_for_rewards(load):
    (sample,) = load([ROW | {"id": "007", "solution": [1.5, 2], "extra_info": {"weight": 2}}])
    assert (sample.id, sample.reference) == ("007", "[1.5, 2]")
    assert sample.columns == {"id": "007", "solution": [1.5, 2], "extra_info": {"weight": 2}}


def test_audio_is_found_beside_the_file(load):
    (sample,) = load_samples(str(FAULTS / "chat_rows.jsonl"))
    assert ([clip.seconds for clip in sample.clips], sample.reference) == ([1], "B")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"audios": NAMES[:1]}, "2 <audio> tags, and `audios` has 1"),
        ({"messages": [{"role": "user", "content": "Which?"}]}, "0 <audio> tags, and `audios` has 2"),
        ({"audios": ["tone.wav", "cut_short.mp3"]}, "cut_short.mp3 is cut short"),
        ({"audios": ["tone.wav", None]}, "names no file"),
        ({"messages": []}, "no messages"),
        ({"messages": [TAGGED[0] | {"role": "human"}]}, "role 'human'"),
        ({"messages": [TAGGED[0] | {"role": "assistant"}]}, "no turn of the user"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "type 'image'"),
        ({"messages": [{"role": "user"}]}, "no `content`"),
        ({"id": 1}, "also that of line 1"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_or_left_out_on_request(load, change, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        load([ROW, ROW | change])
    assert [sample.id for sample in load([ROW, ROW | change, ROW], skip_bad=True)] == ["1", "3"]
