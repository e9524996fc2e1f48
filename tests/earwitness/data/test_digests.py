import hashlib
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import fsspec
import pytest

from earwitness.data import digests, storage
from earwitness.data.memo import Memo
from earwitness.errors import UserError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(storage, "SETTLED_SECONDS", 0.03)
    return tmp_path / "cache"


def settled(path, content):
    path.write_bytes(content)
    time.sleep(0.05)
    return str(path)


def test_the_digest_is_of_the_whole_content_wherever_it_is_kept(tmp_path):
    content = bytes(3 * digests.BLOCK_BYTES) + b"end"
    fsspec.filesystem("memory").pipe_file("/digests/a", content)
    places = [settled(tmp_path / "a", content), f"file://{tmp_path}/a", "memory://digests/a"]
    assert digests.of_files(places) == [hashlib.sha256(content).hexdigest()[:32]] * 3
    assert (
        digests.of_values({"a": 1, "b": [2]}) == digests.of_values({"b": (2,), "a": 1}) != digests.of_values({"a": 1})
    )


def test_an_unchanged_file_is_not_read_again(tmp_path):
    path = settled(tmp_path / "a", b"one")
    digests.of_file(path)
    assert Memo("digests").recall([storage.version(path)]) == {storage.version(path): digests.of_bytes(b"one")}
    Memo("digests").keep({storage.version(path): "remembered"})
    assert digests.of_file(path) == "remembered"


def test_a_rewrite_that_keeps_length_and_time_is_noticed_behind_a_symlink(tmp_path):
    link, before = tmp_path / "link", os.stat(settled(tmp_path / "a", b"one"))
    link.symlink_to("a")
    assert digests.of_file(str(link)) == digests.of_bytes(b"one")
    for name, content in (("a", b"two"), ("b", b"six")):
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        link.unlink()
        link.symlink_to(name)
        time.sleep(0.05)
        assert digests.of_file(str(link)) == digests.of_bytes(content)


def test_a_file_written_within_the_clocks_tick_is_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "SETTLED_SECONDS", 60)
    assert storage.version(settled(tmp_path / "a", b"one")) is None


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    found = digests.of_files_or_errors([str(tmp_path / name) for name in ("pipe", ".", "absent")])
    assert ["not a file" in str(error) for error in found] == [True, True, False]
    with pytest.raises(UserError, match="absent: No such file"):
        digests.of_file(str(tmp_path / "absent"))


def test_work_goes_on_without_the_cache_and_a_damaged_one_is_replaced(tmp_path, cache):
    path = settled(tmp_path / "a", b"one")
    cache.write_text("A file, where the folder should be.")
    assert digests.of_file(path) == digests.of_bytes(b"one")
    cache.unlink()
    (storage.cache_folder("memos") / "digests.sqlite").write_bytes(b"damaged" * 999)
    assert digests.of_file(path) == digests.of_bytes(b"one")
    assert Memo("digests").recall([storage.version(path)])


def test_processes_share_the_cache_and_others_cannot_enter_it(cache):
    (cache / "earwitness").mkdir(0o755, parents=True)
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        list(pool.map(Memo("shared").keep, [{str(n): n} for n in range(30)]))
    assert Memo("shared").recall([str(n) for n in range(1000)]) == {str(n): n for n in range(30)}
    assert (cache / "earwitness").stat().st_mode & 0o777 == 0o700
