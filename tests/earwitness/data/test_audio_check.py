import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import psutil
import pytest
import soundfile
from moto.server import ThreadedMotoServer

from earwitness.data import audio_check, digests, storage
from earwitness.data.audio import Clip
from earwitness.data.audio_check import Checked, Member, check, count_frames
from earwitness.data.processes import ProcessPool
from earwitness.errors import UserError
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings
from tests.sounds import noise


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write(path, seconds=1):
    soundfile.write(path, noise(seconds, 8000), 8000)
    return str(path)


def test_paths_uris_and_members_of_a_shard_give_one_result(tmp_path):
    path = write(tmp_path / "a.flac")
    fsspec.filesystem("memory").put_file(path, "/check/a.flac")
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        shard.add(path, "a.flac")
    with tarfile.open(tmp_path / "shard.tar") as shard:
        member = Member(shard.name, "a.flac", shard.getmember("a.flac").offset_data, os.path.getsize(path))
    cut = Member(member.shard, "cut.flac", member.offset, member.size // 2)
    *found, absent, broken = check([path, "memory://check/a.flac", member, path, f"{path}.absent", cut])
    assert found == [Checked(digests.of_bytes((tmp_path / "a.flac").read_bytes()), 8000, 8000)] * 4
    assert "a.flac.absent" in str(absent)
    assert f"cut.flac in {member.shard} is cut short" in str(broken)


def test_content_is_decoded_once_under_any_name_and_again_when_it_changes(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(audio_check, "count_frames", lambda source: decoded.append(source) or count_frames(source))
    path = write(tmp_path / "a.wav")
    assert check([path]) == check([path]) == check([shutil.copy(path, f"{tmp_path}/b.wav")])
    assert decoded == [path]
    assert check([write(path, seconds=2)])[0].seconds == 2


def test_an_object_rewritten_at_the_same_length_is_checked_again(tmp_path, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    access = {"endpoint_url": "http://{}:{}".format(*server.get_host_and_port()), "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", access)
    try:
        fsspec.filesystem("s3").mkdir("clips")
        content = storage.read_bytes(write(tmp_path / "a.wav"))
        for edited in (content, content[:-2] + b"ab"):
            storage.write_bytes("s3://clips/a.wav", edited)
            assert check(["s3://clips/a.wav"]) == [Checked(digests.of_bytes(edited), 8000, 8000)]
            assert storage.version("s3://clips/a.wav")
    finally:
        server.stop()


def test_damage_deep_in_a_file_is_listed_and_left_out_on_request(tmp_path, caplog):
    write(tmp_path / "good.wav")
    soundfile.write(tmp_path / "nan.wav", np.r_[noise(2), np.nan, noise(2)], 8000, "FLOAT")
    with open(write(tmp_path / "damaged.flac", seconds=9), "r+b") as file:
        file.seek(50_000)
        file.write(bytes(100))
    names, table = ["nan.wav", "good.wav", "damaged.flac"], tmp_path / "questions.json"
    row = {"question": "?", "choices": ["x", "y"], "answer": "x"}
    table.write_text(json.dumps([row | {"id": name, "audio": name} for name in names]))
    with pytest.raises(UserError, match="2 problems"):
        load_questions(str(table), None, PromptSettings())
    assert [row.id for row in load_questions(str(table), None, PromptSettings(), skip_bad=True)] == ["good.wav"]
    assert "nan.wav holds samples" in caplog.text
    assert "damaged.flac is" in caplog.text


def test_processes_give_results_in_order_and_end_with_the_pool(tmp_path):
    paths = [write(tmp_path / f"{n}.wav", seconds=n / 10) for n in range(1, 21)]
    before = set(psutil.Process().children())
    with ProcessPool(2, alone_seconds=0) as pool:
        assert list(pool.map(count_frames, paths)) == [(800 * n, 8000) for n in range(1, 21)]
        assert len(set(psutil.Process().children()) - before) == 2
    assert set(psutil.Process().children()) <= before


def test_threads_load_at_once(tmp_path):
    clips = [Clip.probe(write(tmp_path / f"a.{suffix}", seconds=3)) for suffix in ("wav", "flac", "ogg", "mp3")] * 6
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_array_equal(list(pool.map(Clip.load, clips)), [clip.load() for clip in clips])
