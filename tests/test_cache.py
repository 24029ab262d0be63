import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import lanewise
from lanewise import cache
from lanewise.cli import main
from lanewise.compiler import code
from lanewise.settings import usable_targets
from tests.support.availability import require
from tests.support.graphs import fixed_plan

pytestmark = pytest.mark.usefixtures("empty_cache")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")
_PRINT_RESULT = "print(lanewise.load(path, 1)(x).sum())"


@pytest.fixture
def new_process(monkeypatch):
    """Makes this process forget the code that it has loaded."""
    return lambda: monkeypatch.setattr(code, "_objects", {})


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :],
        lambda data: data[:-1],
        lambda data: b"",
    ],
)
def test_damage_costs_a_compile(fixed, x, empty_cache, new_process, damage):
    new_process()
    expected = lanewise.load(fixed, 1)(x)
    paths = list(empty_cache.iterdir())
    assert len(paths) > 2
    for path in paths:
        path.write_bytes(damage(path.read_bytes()))
    assert not any(cache.read(path.stem) for path in paths)
    new_process()
    assert_array_equal(lanewise.load(fixed, 1)(x), expected)
    assert all(cache.read(path.stem) for path in paths)


def test_an_entry_under_another_name_is_not_read(empty_cache):
    cache.write("a", b"code")
    os.rename(empty_cache / "a.lanewise", empty_cache / "b.lanewise")
    assert cache.read("b") is None


@posix
def test_entries_are_private_and_only_private_ones_are_read(empty_cache, monkeypatch):
    cache.write("a", b"co", b"de")
    (path,) = empty_cache.iterdir()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (empty_cache, path)] == [0o700, 0o600]
    assert cache.read("a") == b"code"
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
        assert cache.read("a") is None
    path.chmod(0o620)
    assert cache.read("a") is None
    path.chmod(0o600)
    path.symlink_to(path.rename(empty_cache / "upload"))
    assert cache.read("a") is None
    os.mkfifo(empty_cache / "b.lanewise")
    assert cache.read("b") is None


def test_the_least_recently_used_go_first(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(cache, "_allowance", 0)
    empty_cache.mkdir()
    for name in ("notes.txt", "unfinished-killed.lanewise"):
        (empty_cache / name).touch()
        os.utime(empty_cache / name, (0, 0))
    for number in range(30):
        cache.write(str(number), bytes(100_000))
        assert not (empty_cache / "unfinished-killed.lanewise").exists()
        os.utime(empty_cache / f"{number}.lanewise", (number, number))
        assert cache.read("0")
        assert sum(path.stat().st_size for path in empty_cache.iterdir()) <= 1 << 20
    assert cache.read("28") and not cache.read("1") and (empty_cache / "notes.txt").exists()


def test_a_folder_that_cannot_be_written(fixed, x, monkeypatch, new_process):
    expected = lanewise.load(fixed, 1)(x)
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(fixed / "under a file"))
    new_process()
    assert_array_equal(lanewise.load(fixed, 1)(x), expected)


@posix
def test_a_full_disk_leaves_nothing_behind(fixed, script, empty_cache):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    result = script(full + _PRINT_RESULT, fixed)
    assert not list(empty_cache.iterdir())
    assert result == script(_PRINT_RESULT, fixed)


def test_processes_may_race_and_be_killed_while_writing(fixed, script, empty_cache):
    script("os.replace = lambda *names: os._exit(0)\n" + _PRINT_RESULT, fixed)
    assert [path.name[:10] for path in empty_cache.iterdir()] == ["unfinished"]
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(script, [_PRINT_RESULT] * 3, [fixed] * 3))) == 1


def test_targets_share_a_folder_but_no_entry(fixed, x, empty_cache, monkeypatch, new_process):
    require(len(usable_targets()) > 1 or "aarch64" in usable_targets(), "needs a processor with AVX2")
    for name in usable_targets():
        monkeypatch.setenv("LANEWISE_TARGET", name)
        new_process()
        compiled = []
        token = code.compile_progress.set(lambda kernels, seen=compiled: seen.extend(kernels) or kernels)
        model = lanewise.load(fixed, 1)
        code.compile_progress.reset(token)
        assert len(compiled) == len(fixed_plan(model).template.kernels) + 2  # the driver and the walker


def test_a_kernel_whose_source_has_changed_is_compiled_again(tmp_path, script, empty_cache, monkeypatch):
    # Wine lacks the function that the default way to copy calls.
    package = shutil.copytree(cache.PACKAGE, tmp_path / "upgraded/lanewise", copy_function=shutil.copyfile)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    compile_one = """
        from lanewise.compiler.code import machine_code
        from lanewise.driver.walker import Walk
        from lanewise.settings import host_target
        machine_code({"walk": Walk()}, host_target())
    """
    counts = []
    for edited in ("cli/run.py", "cli/run.py", "driver/walker.py"):
        with open(package / edited, "a") as source:
            source.write("# changed\n")
        script(compile_one, package)
        counts.append(len(os.listdir(empty_cache)))
    assert counts == [1, 1, 2]


def test_the_command(empty_cache, capsys):
    def command(action):
        with pytest.raises(SystemExit, match="0"):
            main(["cache", action])
        return capsys.readouterr().out

    assert "0 files" in command("info") and "removed 0 files" in command("clear")
    cache.write("a", bytes(2_500_000))
    (empty_cache / "notes.txt").touch()
    assert all(text in command("info") for text in (str(empty_cache), "1 file", "2.5 MB"))
    assert "removed 1 file" in command("clear")
    assert os.listdir(empty_cache) == ["notes.txt"]
