"""Finding recordings by name, and checking annotations against them."""

import shutil

import pytest

from earwitness.errors import UserError
from earwitness.moments.check import Split, check_splits, leaked
from earwitness.moments.recordings import AudioIndex
from tests.helpers import write_noise


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return AudioIndex([str(folder)])


@pytest.mark.parametrize("name", ["day2/a.ogg", "day2/a", "ay1/a.ogg", "/else/a.ogg", "a.wav", "take1.2", "b.1"])
def test_a_recording_is_never_replaced_by_one_with_a_similar_name(tmp_path, name):
    with pytest.raises(UserError, match="there is no audio named"):
        touch(tmp_path, "day1/a.ogg", "take12.ogg", "b_1.ogg").find(name)


@pytest.mark.parametrize("name", ["a", "a.ogg", "a.mp4", "day1/a", "./day1/a.ogg", "all/day1/a.ogg", "{}/day1/a.ogg"])
def test_any_end_of_its_path_finds_a_recording(tmp_path, name):
    assert (
        touch(tmp_path / "all", "day1/a.ogg").find(name.format(tmp_path / "all")).path == f"{tmp_path}/all/day1/a.ogg"
    )


def test_linked_folders_and_every_format_are_searched_once(tmp_path):
    touch(tmp_path, "outside/b.oga", "outside/c.AAC", "root/day/a.webm", "root/notes.txt", "beside.wav")
    for link, target in {
        "root/linked": "outside",
        "root/alias": "root/day",
        "outside/loop": "root",
        "root/up": "",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    index = AudioIndex([f"{tmp_path}/root", f"{tmp_path}/root/day"])
    assert index.names == ["day/a.webm", "linked/b.oga", "linked/c.AAC"]
    assert index.find("a") == index.find("alias/a") == index.find("day/a")


def test_all_files_problems_come_together_and_leaks_are_found_by_content(tmp_path, caplog):
    write_noise(tmp_path / "a.wav", seconds=10)
    shutil.copy(tmp_path / "a.wav", tmp_path / "copy.wav")
    write_noise(tmp_path / "b.wav", seconds=9)
    (tmp_path / "broken.wav").write_text("not audio")
    train, dev, index = tmp_path / "train.csv", tmp_path / "dev.csv", AudioIndex([str(tmp_path)])
    train.write_text("vid,query,start,end\na,x,1,2\na,y,100,200\nbroken,x,1,2\na,z,2,1")
    dev.write_text("vid,query,start,end,duration\nlost,x,1,2\nb,x,0,2,2\ncopy,x,1,2,60")
    with pytest.raises(UserError) as raised:
        check_splits([Split(str(train)), Split(str(dev))], index)
    raised.match(
        r"(?s)train.csv has 3 problems.*3: the window \[100, 200\] starts after a ends, at 10.0 s.*4: .*broken"
    )
    raised.match(r"(?s)dev.csv has 3 problems.*2: there is no audio named lost.*3: .*as 2 s.*4: .*as 60 s")

    dev.write_text("vid,query,start,end\nb,x,1,2\ncopy,x,1,2")
    first, second = check_splits([Split(str(train), skip_bad=True), Split(str(dev))], index)
    assert ([query.text for query in first.queries], caplog.text.count("Leaving out")) == (["x"], 3)
    assert leaked(first.digests, second.digests) == ["copy"]
