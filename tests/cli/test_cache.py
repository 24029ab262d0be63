"""What `lanewise cache` and the cache's own trimming remove, and what they leave."""

import os

import pytest
import xxhash

from lanewise import cache

pytestmark = pytest.mark.usefixtures("empty_cache")


def old_file(path, contents, mode=0o644):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(contents)
    path.chmod(mode)
    os.utime(path, (0, 0))
    return path


def earlier_entry(folder, name):
    """As the releases before labels wrote it."""
    contents = bytes(range(200))
    return old_file(folder / f"{name}.lanewise", xxhash.xxh3_128_digest(name.encode() + contents) + contents)


@pytest.fixture
def theirs(empty_cache):
    names = ["notes", "unfinished-resnet18", "unfinished-work", f"model_{'0' * 48}_0"]
    files = [old_file(empty_cache / f"{name}.lanewise", b"my own model" * 9000) for name in names]
    cache.write("moved", b"code")
    kept = (empty_cache / "moved.lanewise").rename(empty_cache / "kept.lanewise")
    return {path: path.read_bytes() for path in [*files, kept, old_file(empty_cache / "empty.lanewise", b"")]}


def test_clear_removes_only_our_files(cli, empty_cache, theirs):
    cache.write("whole", b"code")
    cache.write("torn", bytes(1000))
    os.truncate(empty_cache / "torn.lanewise", 500)
    old_file(empty_cache / "unfinished-a.lanewise", (empty_cache / "torn.lanewise").read_bytes())
    earlier_entry(empty_cache, f"model_{'1' * 48}")
    assert "4 files" in cli("cache", "info").out and "removed 4 files" in cli("cache", "clear").out
    assert {path: path.read_bytes() for path in empty_cache.iterdir()} == theirs


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_clear_removes_what_an_earlier_release_left_unfinished(cli, empty_cache):
    old_file(empty_cache / "unfinished-k3_x9q0z.lanewise", bytes(range(200)), 0o600)
    assert "removed 1 file" in cli("cache", "clear").out and not os.listdir(empty_cache)


def test_trimming_removes_only_our_files(empty_cache, theirs, monkeypatch):
    earlier = earlier_entry(empty_cache, "convolution_0")
    monkeypatch.setattr(cache, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(cache, "_allowance", 0)
    for number in range(15):
        cache.write(str(number), bytes(100_000))
    assert {path: path.read_bytes() for path in theirs} == theirs
    assert not earlier.exists() and len(cache.entries()) == 10
