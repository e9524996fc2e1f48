import json

import pytest

from earwitness.errors import UserError
from earwitness.moments.annotations import Query, read_annotations, write_annotations
from earwitness.moments.captions import with_captions
from tests.helpers import SHARED, needs_shared, write_jsonl

WINDOWS = [[2, 5.5], [20, 33]]
ROW = {"qid": "-Ab.c_1", "query": " a door closes", "duration": 30, "vid": "-Ab.c", "relevant_windows": WINDOWS}
SAME_QUERY = {
    "lighthouse.jsonl": json.dumps(ROW),
    "sfabd.json": json.dumps(
        {"-Ab.c": {"duration": 30.0, "annotations": [{"query": "a door closes", "timestamps": WINDOWS}]}}
    ),
    "castella.json": json.dumps(
        [{"yid": "-Ab.c", "duration": 30, "moments": [{"local_caption": "a door closes", "timestamps": WINDOWS}]}]
    ),
    "excel.csv": "\ufeffMy labels\r\nVID;Query;Start;End;Duration\r\n"
    "-Ab.c;a door closes;2;5,5;30\r\n\r\n-Ab.c;a door closes;0:20;33;30\r\n",
    "cell.csv": 'vid,query,duration,relevant_windows\n-Ab.c,a door closes,30,"[[2, 5.5], [20, 33]]"',
}


def read(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    return read_annotations(str(folder / name), **options)


@pytest.mark.parametrize("name", SAME_QUERY)
def test_every_layout_gives_the_same_query(tmp_path, name):
    assert read(tmp_path, name, SAME_QUERY[name]) == [
        Query("-Ab.c_1", "a door closes", "-Ab.c", 30, ((2, 5.5), (20, 33)))
    ]


def test_mmn_and_otani_layouts(tmp_path):
    mmn = {"v": {"duration": 9, "sentences": ["x", "y"], "timestamps": [[0, 1], [2, 3]]}}
    assert [(q.id, q.text, q.windows) for q in read(tmp_path, "a.json", json.dumps(mmn))] == [
        ("v_1", "x", ((0, 1),)),
        ("v_2", "y", ((2, 3),)),
    ]
    otani = "HITId,video_id,description,start,end,duration\nH,v.mp4,x,10,50,20\nH,v.mp4,x,0,25,20"
    assert read(tmp_path, "a.csv", otani)[0].windows == ((2, 10), (0, 5))
    with pytest.raises(UserError, match="percentages"):
        read(tmp_path, "a.csv", otani.replace("duration", "other"))


def test_ids_keep_their_type_and_their_zeros_through_a_round_trip(tmp_path):
    queries = read_annotations(write_jsonl(tmp_path / "a.jsonl", [ROW | {"qid": 0}, ROW | {"qid": "00007"}]))
    assert [query.id for query in queries] == [0, "00007"]
    write_annotations(str(tmp_path / "b.jsonl"), queries)
    assert read_annotations(str(tmp_path / "b.jsonl")) == queries


def test_all_problems_come_together_or_are_skipped_on_request(tmp_path):
    changes = [
        {},
        {"qid": 0},
        {"relevant_windows": [[5, 2]]},
        {"query": ""},
        {"duration": "long"},
        {"relevant_windows": [1]},
    ]
    path = write_jsonl(tmp_path / "a.jsonl", [ROW | {"qid": n} | change for n, change in enumerate(changes)])
    with pytest.raises(
        UserError, match=r"(?s)5 problems.*2: the id 0.*3: the window.*4: there is no query.*5: 'long'.*6: the"
    ):
        read_annotations(path)
    assert len(read_annotations(path, skip_bad=True)) == 1


def test_a_query_finds_its_clips_other_captions_unless_two_clips_share_it(tmp_path):
    (tmp_path / "c.csv").write_text(
        "file_name,caption_1,caption_2\na.wav,bark,noise\nb.wav,rain,noise\nc.wav,bark,noise"
    )
    queries = with_captions(
        [Query(n, text, "v") for n, text in enumerate(["bark", "noise", "new"])], str(tmp_path / "c.csv")
    )
    assert [query.captions for query in queries] == [("bark", "noise"), (), ()]


@needs_shared
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("castella_train_release.jsonl", (2182, 876, 6157)),
        ("castella_val_release.jsonl", (352, 178, 973)),
        ("castella_test_release.jsonl", (1347, 566, 4175)),
        ("charades_multi_test.derived.json", (1000, 723, 5000)),
        ("dcase2026_evaluation.jsonl", (177, 100, 0)),
    ],
)
def test_public_files_load_whole(name, counts):
    queries = read_annotations(str(SHARED / "public" / name))
    assert (len(queries), len({q.recording for q in queries}), sum(len(q.windows) for q in queries)) == counts
