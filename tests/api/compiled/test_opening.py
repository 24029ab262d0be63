"""Files that are damaged or are something else, files that change while they are open, and pickles."""

import os
import pickle
import struct
import subprocess
import sys
import time
import zlib

import numpy as np
import pytest

import lanewise
from lanewise import InputError, ModelError
from tests.api.compiled.models import LARGE, compiled, shifting
from tests.support.availability import require
from tests.support.onnx_models import noise


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.lanewise"


def refusal(path):
    with pytest.raises(ModelError) as error:
        lanewise.load_compiled(path, 1)
    assert repr(str(path)) in str(error.value)
    return str(error.value)


def assert_each_flip_is_refused(path, contents, positions):
    path.write_bytes(contents)
    with path.open("r+b", buffering=0) as file:
        for position in positions:
            file.seek(position), file.write(bytes([contents[position] ^ 1 << position % 8]))
            assert "damaged" in refusal(path), position
            file.seek(position), file.write(contents[position : position + 1])


@pytest.mark.usefixtures("nothing_runs")
def test_a_flip_in_any_byte(path, small_file):
    assert_each_flip_is_refused(path, small_file, range(len(small_file)))


@pytest.mark.usefixtures("nothing_runs")
def test_a_flip_in_a_file_that_is_checked_in_pieces(path, large_file):
    ends = [(1 << 18) - 1, 1 << 18, *range(len(large_file) - 6, len(large_file))]
    assert_each_flip_is_refused(path, large_file, [*range(0, len(large_file), 4999), *ends])


@pytest.mark.usefixtures("nothing_runs")
def test_a_file_that_is_cut_short_or_has_grown(path, small_file, large_file):
    for contents in (small_file, large_file):
        path.write_bytes(contents + b"\0")
        for size in [len(contents) + 1, *range(len(contents) - 1, 99, -997), *range(99, 0, -1)]:
            os.truncate(path, size)
            assert f"truncated or damaged: it has {size} bytes" in refusal(path)


@pytest.mark.usefixtures("nothing_runs")
def test_a_later_version_asks_for_an_upgrade(path, small_file):
    later = small_file[:12] + struct.pack("<I", 2) + small_file[16:-4]
    path.write_bytes(later + struct.pack("<I", zlib.crc32(later)))
    assert "has version 2 of the format, and this lanewise reads up to 1; upgrade" in refusal(path)


@pytest.mark.usefixtures("nothing_runs")
def test_what_is_not_a_compiled_file(path, small_file):
    assert "cannot read" in refusal(path) and "cannot read" in refusal(path.parent)
    for contents in (b"", shifting().SerializeToString(), small_file.replace(b"\r\n", b"\n")):
        path.write_bytes(contents)
        assert "is not a compiled lanewise file" in refusal(path) and "use lanewise.load" in refusal(path)


@pytest.mark.usefixtures("nothing_runs")
def test_bad_arguments(path, small_file):
    for source in (small_file, shifting(), 0, None):
        with pytest.raises(InputError, match="expected the path of a compiled file"):
            lanewise.load_compiled(source)
    path.write_bytes(small_file)
    with pytest.raises(InputError, match="threads must be a whole number"):
        lanewise.load_compiled(path, 0)


def opened(path, contents):
    path.write_bytes(contents)
    time.sleep(0.02)  # a file's times move in ticks of up to 10 ms
    return lanewise.load_compiled(path, 1)


def assert_adds(model, seed):
    (count,) = model.inputs[0].shape
    np.testing.assert_array_equal(model(np.ones(count, np.float32)), noise(count, seed=seed) + 1)


@pytest.mark.parametrize("how", ["other weights", "shorter", "empty"])
def test_a_mapped_file_that_is_overwritten_gives_an_error(path, large_file, small_file, how):
    other = compiled(shifting(LARGE, seed=1), path.parent, "other").read_bytes()
    model = opened(path, large_file)
    stream = model.stream()
    assert_adds(model, 0), assert_adds(stream, 0)
    path.write_bytes({"other weights": other, "shorter": small_file, "empty": b""}[how])
    for use in (model, model, stream, lambda _: pickle.dumps(model)):
        with pytest.raises(ModelError, match=r"overwritten while it was in use.*rename the new one over it"):
            use(noise(LARGE))


def test_the_same_contents_or_new_times_do_no_harm(path, large_file):
    model = opened(path, large_file)
    for change in (path.touch, lambda: path.write_bytes(large_file)):
        change()
        assert_adds(model, 0)


_FORKED = """
import os, sys, lanewise, numpy
model = lanewise.load_compiled(sys.argv[1], 1)
x = numpy.ones(model.inputs[0].shape, "float32")
os.fork(), os.fork()
for _ in range(300):
    os.utime(sys.argv[1])
    model(x)
os.closerange(3, 100)
try:
    model(x)
except lanewise.ModelError as error:
    print(error)
"""


def test_forked_processes_check_a_file_at_once_and_a_closed_one_is_named(path, large_file):
    require(hasattr(os, "fork"), "needs fork")
    path.write_bytes(large_file)
    done = subprocess.run([sys.executable, "-c", _FORKED, path], capture_output=True, text=True)
    assert (done.stderr, done.stdout.count("has been closed")) == ("", 4)


def test_compiling_over_an_open_file_leaves_it_running(path, large_file):
    model = opened(path, large_file)
    lanewise.compile(shifting(LARGE, seed=1), path, threads=1)
    assert_adds(model, 0)
    assert_adds(lanewise.load_compiled(path), 1)


def test_a_small_file_may_be_overwritten(path, small_file):
    model = opened(path, small_file)
    path.write_bytes(b"")
    assert_adds(model, 0)


@pytest.mark.parametrize("size", ["small_file", "large_file"])
def test_a_pickle_carries_the_file_and_checks_it(request, path, size, monkeypatch):
    contents = request.getfixturevalue(size)
    path.write_bytes(contents)
    pickles = [pickle.dumps(lanewise.load_compiled(path, threads)) for threads in (3, None)]
    path.unlink()
    monkeypatch.setenv("LANEWISE_THREADS", "5")
    models = [pickle.loads(pickle.dumps(pickle.loads(each))) for each in pickles]
    assert [model._loaded().threads for model in models] == [3, 5]
    assert_adds(models[0], 0)
    with pytest.raises(ModelError, match="the compiled model is damaged"):
        pickle.loads(pickles[0].replace(b'"precision"', b'"precisiom"'))
