"""Exports that take a range of shapes, have counts or carry state."""

import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lanewise
from lanewise.settings import host_target
from tests.exporting.fenced import ExportError, FencedExport
from tests.exporting.machines import build, call, launcher
from tests.support.guarded import assert_matches
from tests.support.onnx_models import chained_difference, noise, parsed, runtime_session
from tests.support.small_models import two_layers
from tests.support.tflite_models import LiteNet

HOST = host_target().name
TARGETS = [HOST, *[pytest.param(x, marks=pytest.mark.slow) for x in ("aarch64", "armv7") if x != HOST]]

# The rows whose sums are positive, and a scan whose length the data decides. One side of the branch pads.
DATA_DECIDES = parsed("""(float[N, 3] x, int64 n) => (kept, scan, either)
        <int64[1] one = {1}, float zero = {0}, int64[4] pads = {0, 0, 2, 0}> {
    sums = ReduceSum <keepdims = 0> (x, one)
    positive = Greater (sums, zero)
    places = NonZero (positive)
    kept = Gather (x, places)
    last, scan = Loop (n, "", sums) <body = b (int64 i, bool c, a) => (c, e, e) { e = Add (a, sums) }>
    total = ReduceSum <keepdims = 0> (sums)
    is_high = Greater (total, zero)
    either = If (is_high) <
        then_branch = t () => (p) { p = Pad (x, pads) },
        else_branch = f () => (q) { q = Neg (sums) }>
}""")
SUM = parsed("(float[2] first, float[N, 2] x, int32[M] y) => (s, t) { s = Add (x, first) t = Neg (y) }")
SUM_SHAPES = {"x": (range(1, 8, 3), 2), "y": (range(4),)}


@pytest.mark.parametrize("target", TARGETS)
def test_every_shape_in_the_range_runs_and_no_other(target, tmp_path):
    path = two_layers(tmp_path / "net.onnx", "N,3,H,W")
    shapes, oracle = {"x": (range(1, 3), 3, range(5, 100, 9), range(60, 101, 20))}, runtime_session(path)
    with FencedExport(path, tmp_path, target, shapes=shapes, threads=2) as exported:
        assert [exported.macros[f"INPUT_X_{x}"] for x in ("DIM1", "MIN2", "MAX2", "STEP2")] == [
            "3",
            "5",
            "95",
            "9",
        ]
        for number, shape in enumerate(itertools.product((1, 2), [3], *shapes["x"][2:])):
            feeds = {"x": noise(*shape)}
            assert_matches(exported.run(feeds, 1 + number // 2 % 2), oracle(feeds).values())
        for shape in (3, 3, 5, 60), (1, 4, 5, 60), (1, 3, 6, 60), (1, 3, 104, 60), (1, 3, 5, 40), (3, 5, 60):
            with pytest.raises(ExportError, match="SHAPE"):
                exported.run({"x": noise(*shape)})


@pytest.mark.parametrize("target", TARGETS)
def test_the_data_decides_counts_trips_and_ranks(target, tmp_path):
    shapes, oracle, ranks = {"x": (range(1, 40), 3)}, runtime_session(DATA_DECIDES), set()
    with FencedExport(
        DATA_DECIDES, tmp_path, target, shapes=shapes, limits=lanewise.Limits(nodes=50)
    ) as exported:
        for rows, trips, shift in itertools.product((1, 2, 17, 39), (1, 7, 50), (-9, 0, 9)):
            feeds = {"x": noise(rows, 3, seed=trips) + shift, "n": np.array(trips)}
            assert_matches(found := exported.run(feeds, 1 + rows % 2), oracle(feeds).values())
            ranks.add(found[2].ndim)
        with pytest.raises(ExportError, match="TRIPS"):
            exported.run(feeds | {"n": np.array(51)})
    assert ranks == {1, 2}


def test_a_shape_in_the_range_that_the_model_cannot_take_is_an_error(tmp_path):
    model = parsed("(float[N] a, float[M] b) => (y) { y = Add (a, b) }")
    with FencedExport(model, tmp_path, HOST, shapes={"a": [range(1, 5)], "b": [range(1, 5)]}) as exported:
        for a, b in itertools.product(map(noise, range(1, 5)), repeat=2):
            if len(a) == len(b) or 1 in (len(a), len(b)):
                assert_matches(exported.run({"a": a, "b": b}), [a + b])
            else:
                with pytest.raises(ExportError, match="INPUT"):
                    exported.run({"a": a, "b": b})


@pytest.mark.parametrize("target", dict.fromkeys([HOST, "armv7"]))
def test_the_functions_check_their_arguments_and_keep_each_stream_apart(target, tmp_path):
    net = LiteNet()
    x, index = net.input(noise(4), dynamic=[0]), net.input(np.zeros(1, np.int32))
    net.initialise(total=np.float32([100]))
    handle = net.handle("total")
    total = net.add("ADD", net.read(handle), net.add("GATHER", x, index), options="Add")
    net.assign(handle, total)
    model = net.model(net.add("MUL", x, total, options="Mul"))
    code, _, _ = lanewise.export(model, tmp_path, target=target, shapes={f"t{x}": [range(1, 9)]})
    program = build(
        target, tmp_path / "program", f"-I{tmp_path}", Path(__file__).with_name("streams.c"), code
    )
    assert call(*launcher(target), program) == b""


@pytest.mark.parametrize(("target", "os"), [("avx2", "linux"), ("aarch64", "macos"), ("armv7", "android")])
def test_an_object_with_ranges_shows_five_symbols_and_needs_none(target, os, tmp_path):
    code, header, _ = lanewise.export(SUM, tmp_path, target=target, os=os, shapes=SUM_SHAPES)
    names = call("llvm-nm", "--extern-only", "--just-symbol-name", code).decode().split()
    functions = "bounds", "prepare_shaped", "reset", "run_shaped", "work"
    assert names == ["_" * (os == "macos") + f"model_{function}" for function in functions]
    call("g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only", "-xc++", header)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    code, _, main = lanewise.export(SUM, folder, target=HOST, shapes=SUM_SHAPES, threads=2)
    return build(HOST, folder / "sample", main, code)


@pytest.mark.parametrize(("calls", "count"), [(1, 3), (4, 2), (2, 0)])
def test_the_sample_takes_a_shape_for_each_open_input(sample, tmp_path, calls, count):
    arrays = noise(calls, 1, 2), noise(calls, 7, 2), np.arange(calls * count, dtype=np.int32)
    files = [tmp_path / name for name in "abcde"]
    for array, file in zip(arrays, files, strict=False):
        array.tofile(file)
    shown = call(sample, "-s", "7,2", "-t", "2", "-n", "2", "-s", str(count), *files).decode()
    assert shown.count("MODEL_OUTPUT_S: shape (7, 2)") == shown.count(f"T: shape ({count})") == calls
    assert files[3].read_bytes() == (arrays[0] + arrays[1]).tobytes()
    assert files[4].read_bytes() == (-arrays[2]).tobytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[(f"-s {x}", "outside its range: 1:7:3,2 0:3") for x in ("2,2", "10,2", "4", f"{2**64 + 1},2")],
        *[(f"-s {x}", "usage") for x in ("1,2,1", "1,", "-1,2", "x", "1,2 -s 1 -s 1")],
        ("-s 4,2 -s 1 8 24 4", "24: expected exactly 32 bytes"),
        ("-s 4,2 -s 1 8 64 4", "64: expected exactly 32 bytes"),
        ("-s 1,2 -s 0 8 8 4", "4: expected exactly 0 bytes"),
    ],
)
def test_the_sample_refuses_bad_shapes_and_files(sample, tmp_path, arguments, message):
    for size in (4, 8, 24, 64):
        (tmp_path / str(size)).write_bytes(bytes(size))
    done = subprocess.run([sample, *arguments.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and message in done.stderr


def test_a_branch_that_the_target_cannot_run_at_any_shape_is_refused(tmp_path):
    model = parsed("""(float[N] x, bool c) => (y) <float tiny = {0}> {
        y = If (c) <
            then_branch = t () => (p) { [small] s = Add (x, tiny) p = Log (s) },
            else_branch = f () => (q) { q = Neg (x) }>
    }""")
    model.graph.initializer[0].float_data[0] = 1e-38  # which the parser takes for out of range
    with pytest.raises(lanewise.UnsupportedError, match=r"'small'.* is zero on armv7"):
        lanewise.export(model, tmp_path, target="armv7", shapes={"x": [range(1, 9)]})


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice (x, zero, b)",
        "y = Slice (x, a, far)",
        "y = Slice (x, a, b)",
        "y, i = TopK <axis = 0> (x, b)",
    ],
)
def test_what_the_data_picks_from_an_input_needs_no_more_room_than_that(nodes, tmp_path):
    constants = "<int64[1] zero = {0}, int64[1] far = {999}>"
    model = parsed(f"(float[n, 3] x, int64[1] a, int64[1] b) => (y) {constants} {{ {nodes} }}")
    oracle = runtime_session(model)
    with FencedExport(model, tmp_path, HOST, shapes={"x": (range(1, 51), 3)}, threads=1) as exported:
        assert int(exported.macros["OUTPUT_Y_CAPACITY"]) <= 2 * 50 * 12
        assert int(exported.macros["MOST_WORKSPACE_BYTES"]) < 20_000
        for rows, a in itertools.product((1, 7, 50), (-60, -1, 0, 3)):
            for b in {1, rows // 2, rows}:
                feeds = {"x": noise(rows, 3), "a": np.array([a]), "b": np.array([b])}
                assert_matches(exported.run(feeds), oracle(feeds).values())


def test_extents_that_many_inputs_share_must_be_equal(tmp_path):
    model, shapes = chained_difference(5), {f"x{i}": (range(1, 99), 3) for i in range(5)}
    with FencedExport(model, tmp_path, HOST, shapes=shapes, threads=1) as exported:
        for n in (98, 1):
            feeds = {name: noise(n, 3, seed=i) for i, name in enumerate(shapes)}
            assert_matches(exported.run(feeds), runtime_session(model)(feeds).values())
        with pytest.raises(ExportError, match="SHAPE"):
            exported.run(feeds | {"x3": noise(98, 3)})


def test_no_two_names_give_one_macro(tmp_path):
    model = parsed("(float[n] x, float[2] u) => (a, a_most) { a = Neg (x) a_most = Neg (u) }")
    _, header, _ = lanewise.export(model, tmp_path, target=HOST, shapes={"x": [range(1, 9)]}, threads=1)
    names = re.findall(r"#define (\w+)", header.read_text())
    assert len(set(names)) == len(names) > 20
