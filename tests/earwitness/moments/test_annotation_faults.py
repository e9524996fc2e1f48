"""Annotations and predictions that could be misread are read rightly or refused."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.moments.annotations import Query, read_annotations
from earwitness.moments.captions import read_captions
from earwitness.moments.dataset import survey
from earwitness.moments.features import open_features
from earwitness.moments.predictions import (
    Prediction,
    prediction_lines,
    raw_lines,
    read_predictions,
    read_unrefined,
)
from earwitness.moments.scoring import retrieval_metrics, score
from tests.helpers import ROOT, SHARED, needs_shared, read_jsonl, write_jsonl

FAULTS = ROOT / "tests/data/faults"
HEADER = "vid,query,start,end"


def write(path, *lines):
    path.write_text("\n".join(map(str, lines)))
    return str(path)


def mean_ap(annotations, predictions):
    queries = read_annotations(str(annotations), need_windows=True)
    return score(queries, read_predictions(str(predictions), queries))["brief"]["MR-full-mAP"]


@pytest.mark.parametrize("name", ["windows.csv", "windows_sorted.csv", "windows_twice.csv", "frames.json"])
def test_perfect_predictions_score_100(name):
    kind = "frames" if name == "frames.json" else "windows"
    assert mean_ap(FAULTS / name, FAULTS / f"{kind}_predictions.jsonl") == 100


@pytest.mark.parametrize(
    ("cells", "duration", "window"),
    [
        ({"timestamps": [250, 500], "num_frames": 1500}, 60, (10, 20)),
        ({"start": 250, "end": 500, "duration": 60}, 60, (10, 20)),
        ({"timestamps": [10.5, 20]}, None, (10.5, 20)),
        ({"relevant_windows": [10, 20], "duration": 60}, 60, (10, 20)),
    ],
)
def test_times_beside_an_fps(tmp_path, cells, duration, window):
    (query,) = read_annotations(write_jsonl(tmp_path / "a.jsonl", [{"vid": "v", "query": "x", "fps": 25} | cells]))
    assert (query.duration, query.windows) == (duration, (window,))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((FAULTS / "windows_missing.csv").read_text().splitlines(), "line 3: there is no window"),
        (
            (FAULTS / "windows_past_end.csv").read_text().splitlines(),
            r"(?s)2: the window \[2400, 3000\] starts.*3: the",
        ),
        ([HEADER, "f,x,1,2", "f,x,,"], "line 3: there is no window"),
        ([HEADER, "f,x,1,2", "f,y,3"], "line 3: the window has no end"),
        (["vid,query,windows", 'f,x,"[1,2]"', "f,y,[]"], "line 3: there is no window"),
        ([f"{HEADER},fps", "f,x,25,50,25"], "line 2: there is an `fps`, so these times could be frames or seconds"),
        ([f"{HEADER},duration", "f,x,1,2,60", "f,y,1,2,30"], "line 3: the duration of f is 30 s here, and 60 s on"),
    ],
)
def test_a_bad_row_is_named(tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        read_annotations(write(tmp_path / "a.csv", *lines))


def test_durations_of_events_are_refused_even_if_bad_rows_may_go(tmp_path):
    with pytest.raises(UserError, match="line 3: the duration is the length of the window"):
        read_annotations(write(tmp_path / "a.csv", f"{HEADER},duration", "f,x,0,4,4", "g,y,2,6,4"), skip_bad=True)
    np.save(tmp_path / "f.npy", np.ones((60, 2)))
    queries = read_annotations(write(tmp_path / "a.csv", f"{HEADER},duration", "f,x,0,4,4"))
    with pytest.raises(UserError, match="line 2: the features of f last 60 s, and its duration is 4 s"):
        survey("a.csv", queries, open_features([str(tmp_path)], 1), reads_text=False)


def test_a_window_of_half_an_hour_is_scored(tmp_path):
    annotations = write(tmp_path / "a.csv", HEADER, "f,rain falls,0:00,30:00", "f,a dog barks,10,15")
    assert mean_ap(annotations, FAULTS / "windows_predictions.jsonl") == 50


def test_only_the_bad_query_is_left_out_and_the_others_keep_their_ids(caplog):
    queries = read_annotations(str(FAULTS / "one_empty_window.json"), skip_bad=True)
    assert [(query.id, query.text) for query in queries] == [("yard_2", "a hen clucks"), ("road_1", "a bus stops")]
    assert "item 1, query 1: the window [9, 9] is empty" in caplog.text


@needs_shared
def test_castellas_source_gets_the_ids_of_its_release(tmp_path):
    release, source = SHARED / "public/castella_test_release.jsonl", {}
    for row in sorted(read_jsonl(release), key=lambda row: int(row["qid"].rpartition("_")[2])):
        entry = source.setdefault(row["vid"], {"yid": row["vid"], "duration": row["duration"], "moments": []})
        entry["moments"].append({"local_caption": row["query"], "timestamps": row["relevant_windows"]})
    ours = read_annotations(write(tmp_path / "a.json", json.dumps(list(source.values()))))
    assert set(ours) == set(read_annotations(str(release)))


ROWS = st.tuples(st.sampled_from("fg"), st.sampled_from("xyz"), st.integers(0, 4), st.integers(5, 9))


@given(st.lists(ROWS, min_size=1, max_size=12), st.randoms())
def test_scores_do_not_depend_on_the_order_of_rows_or_on_repeats(tmp_path_factory, rows, random):
    folder, rng = tmp_path_factory.mktemp("order"), np.random.default_rng(0)
    first, second = (
        read_annotations(write(folder / "a.csv", HEADER, *(",".join(map(str, row)) for row in some)))
        for some in (rows, random.sample([*rows, rows[0]], len(rows) + 1))
    )
    found = {
        q.id: Prediction(np.c_[rng.integers([0, 5], [5, 10], (3, 2)), [3, 2, 1.0]], np.ones(9), 1, 9) for q in first
    }
    (folder / "p.jsonl").write_bytes(prediction_lines(first, found))
    (folder / "u.jsonl").write_bytes(raw_lines(first, found))
    assert score(second, read_predictions(f"{folder}/p.jsonl", second)) == score(
        first, {key: own.windows for key, own in found.items()}
    )
    assert retrieval_metrics(second, read_unrefined(f"{folder}/u.jsonl", second)) == retrieval_metrics(first, found)


def test_predictions_that_may_be_of_other_queries_are_refused(tmp_path):
    rows = read_jsonl(FAULTS / "windows_predictions.jsonl")
    bare = write_jsonl(tmp_path / "p.jsonl", [row | {"query": None} for row in rows])
    with pytest.raises(UserError, match="line 1: the annotations have no ids, so f_1 could be any query of f"):
        mean_ap(FAULTS / "windows_sorted.csv", bare)
    with pytest.raises(UserError, match="line 1: no query has the id 'f_1' and the text 'rain falls'"):
        mean_ap(write(tmp_path / "a.csv", HEADER, "f,wind,40,50", "f,a dog barks,10,15"), write_jsonl(bare, rows))
    numbered = write(tmp_path / "a.csv", f"qid,{HEADER}", "f_1,f,a dog barks,10,15", "f_2,f,rain falls,40,50")
    with pytest.raises(UserError, match="line 1: f_1 is 'rain falls' in f here, and 'a dog barks' in f"):
        mean_ap(numbered, bare)


def test_one_query_of_many_windows_does_not_pad_the_others():
    queries = [Query(n, "", "", windows=((0, 1),)) for n in range(2000)]
    queries.append(Query(2000, "", "", windows=tuple((n, n + 1) for n in range(1000))))
    predictions = dict.fromkeys(map(str, range(2001)), np.array([[0, 1, 1.0]]))
    tracemalloc.start()
    result, peak = score(queries, predictions), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # One padded array of overlaps would be 160 MB.
    assert (result["brief"]["MR-full-mAP"], result["recall"]["R@1,IoU=0.5"]) == (99.95, 66.7)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.jsonl", '{"file_name": "a.wav", "captions": ["[music] plays", "a dog"]}'),
        ("json.csv", 'file_name,captions\na.wav,"[""[music] plays"", ""a dog""]"'),
        ("pandas.csv", "file_name,captions\na.wav,\"['[music] plays', 'a dog']\""),
        ("ids.csv", "file_name,caption_id,caption\na.wav,17,[music] plays\na.wav,18,a dog"),
        ("wide.csv", "file_name,Caption 1,Caption 2,caption_1_source\na.wav,[music] plays,a dog,web"),
    ],
)
def test_only_captions_become_captions(tmp_path, name, text):
    assert read_captions(write(tmp_path / name, text)) == {"a.wav": ("[music] plays", "a dog")}
