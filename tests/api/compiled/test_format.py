"""A compiled file must open in every later release. If a test here fails, users' files no longer do."""

import json
import struct
import subprocess
import sys
import threading
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import lanewise
from lanewise.executable import control, frame
from lanewise.executable.frame import Base, FrameField, Status, TensorField
from lanewise.executable.header import read_ends
from lanewise.executable.table import NOTE_BYTES
from tests.api.compiled import format_1
from tests.api.compiled.format_1 import CHANNELS, HEIGHTS, START, WIDTH, waves
from tests.api.compiled.models import bits, convolution
from tests.importers.agreement import assert_same
from tests.support.onnx_models import noise, runtime_session


@pytest.fixture(autouse=True)
def _no_switch(monkeypatch):
    monkeypatch.delenv("LANEWISE_TARGET", raising=False)


def assert_answers(path, threads):
    stream, total = lanewise.load_compiled(path, threads).stream(), START
    oracle = runtime_session(format_1.onnx_model())
    for height, (shift, trips) in product(HEIGHTS, [(1, 0), (-1, 3), (2, 1)]):
        feeds = {"x": waves(1, height, WIDTH, CHANNELS), "v": START + shift, "trips": np.float32([trips])}
        expected = oracle(feeds | {"total": total})
        total = expected.pop("next")
        assert_same(stream.run(feeds), expected)


@pytest.mark.portable
@pytest.mark.parametrize("threads", [1, 2])
def test_the_kept_file_gives_its_answers(threads):
    assert_answers(format_1.PATH, threads)


@pytest.mark.portable
def test_the_kept_file_states_its_range_keeps_its_limits_and_has_steps_to_profile():
    model = lanewise.load_compiled(format_1.PATH, 2, state="reset")
    feeds = {"x": waves(1, 96, WIDTH, CHANNELS), "v": START, "trips": np.float32([1])}
    with pytest.raises(lanewise.InputError, match="compiled for 1,32:96:16,48,8"):
        model.run(feeds | {"x": feeds["x"][:, 1:]})
    with pytest.raises(lanewise.ModelError, match="more than 100000 trips"):
        model.run(feeds | {"trips": np.float32([np.inf])})
    assert model._loaded()._calls._shared.threads == 2
    assert max(step.flops for step in model.profile(feeds)) == 2 * 96 * WIDTH * CHANNELS * CHANNELS * 9


def test_the_command_that_wrote_it_still_works(tmp_path):
    assert_answers(format_1.write(tmp_path / "again.lanewise"), 2)


@pytest.mark.portable
def test_the_kept_file_with_ends_takes_strided_frames_and_gives_boxes():
    model, wide = lanewise.load_compiled(format_1.ENDS_PATH), np.full((4, 20), 99, np.uint8)
    wide[:, :12] = np.kron([[0, 0, 1, 1, 2, 3], [1, 0, 5, 2, 6, 7]], np.ones((2, 2)))
    np.testing.assert_array_equal(model(wide[:, :12]), [[2, 0, 10, 4, 0.75, 7]])
    assert (model.preprocess.source, model.preprocess.size, model.postprocess.score) == ("gray", (6, 2), 0.5)


def test_the_header_has_the_keywords_of_both_ends_and_no_hidden_input():
    contents = format_1.ENDS_PATH.read_bytes()
    header = json.loads(contents[32 : 32 + struct.unpack_from("<Q", contents, 24)[0]])
    assert [x["name"] for x in header["inputs"]] == ["x"]
    for kind, key in ((lanewise.Preprocess, "preprocess"), (lanewise.Boxes, "postprocess")):
        assert getattr(read_ends(header), key) == kind(**header[key])  # no keyword has been renamed
        assert read_ends(header | {key: header[key] | {"added_later": 1}}) == read_ends(header)


def share_workers(order):
    """A worker that wakes late gets no task, so each model is called again and again."""
    kept, today = lanewise.load_compiled(format_1.PATH, 2, "reset"), convolution(16, "1,{},64,64")
    feeds = {"x": waves(1, 96, WIDTH, CHANNELS), "v": START, "trips": np.float32([1])}
    cases = [
        (kept, feeds, runtime_session(format_1.onnx_model())(feeds | {"total": START})),
        (lanewise.load(today, 2), feeds := {"x": noise(1, 16, 64, 64)}, runtime_session(today)(feeds)),
    ]
    for model, feeds, expected in cases[::order]:
        first = model.run(feeds)
        assert_same({"y": first["y"]}, {"y": expected["y"]})
        assert threading.active_count() == 2
        assert all(bits(model.run(feeds)) == bits(first) for _ in range(3000))


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1], ids=["the kept file's", "today's"])
def test_the_workers_of_either_take_the_tasks_of_the_other(order):
    """They run the code of the model that first needs them, so each order takes a new process."""
    program = f"from tests.api.compiled.test_format import share_workers; share_workers({order})"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[3], check=True, timeout=60)


def numbered(names):
    return {name: number for number, name in enumerate(names.split())}


def members(kind):
    return {member.name: member.value for member in kind}


def test_the_numbers_of_the_frame():
    stable = {name: n for name, n in members(FrameField).items() if n <= FrameField.END_STEP}
    assert stable == numbered("""DATA_OFFSET POSITION FREE FREE_BYTES OUTGROWN_BYTES NEEDED_BYTES NEEDED_FOR
        TEMPLATE IMAGES VALUES WATCH FIRST_STEP END_STEP""")
    assert members(TensorField) == numbered("BUFFER CAPACITY DATA FIXED BYTES RANK EXTENTS")
    assert members(Status) == numbered("""DONE OTHER_SHAPES WASTEFUL NEEDS_MEMORY NEEDS_TEMPLATE
        NEEDS_FALLBACK WATCHED BAD_VALUE CANNOT_RUN NOT_SINGLE TOO_MANY_TRIPS ROWS_DIFFER ROWS_TOO_LARGE""")
    assert members(Base) == numbered("ZERO FRAME CODE TABLES WEIGHTS GENERATOR")
    assert (frame.REGISTER_WORDS, frame.CONSTANT_BIT, frame.UNKNOWN_HEADER, NOTE_BYTES) == (
        38,
        1,
        (0, -1, 0),
        24,
    )
    assert frame.header_of((5, 6, 7), np.dtype(np.int16), (5, "n", 7)) == [0b1010, 420, 3, 5, 6, 7]


def test_the_numbers_of_the_control_block():
    lines = {
        0: "JOB",
        128: "WANTED LIMIT NUMBER TAKEN",
        256: "LATER_BLOCKS CORES PATIENCE SLEEPING YIELD WAIT POST",
        384: "PLACES",
    }
    for start, names in lines.items():
        assert [getattr(control, name) for name in names.split()] == [*range(start, start + 64, 8)][
            : len(names.split())
        ]
    assert (control.CURSOR, control.DONE, control.LOCK, control.CURSOR_BITS) == (0, 8, 16, 28)
    assert (control.control_bytes(3), control.BLOCK_BYTES, control.MOST_PLACES) == (768, 8576, 64)


def test_the_container_can_be_read_without_lanewise(small_file):
    magic, version, size, header_size = struct.unpack_from("<12sIQQ", small_file)
    assert (magic, version, size) == (b"\x89LANEWISE\r\n\x1a", 1, len(small_file))
    assert small_file[-4:] == zlib.crc32(small_file[:-4]).to_bytes(4, "little")
    start, header = 32 + header_size, json.loads(small_file[32 : 32 + header_size])
    assert header["lanewise"] == lanewise.__version__ and header["inputs"][0]["ranges"] == [[4, 4, 1]]
    offset, length = header["weights"]
    assert start % 64 == offset % 64 == 0 and noise(4).tobytes() in small_file[start + offset :][:length]
