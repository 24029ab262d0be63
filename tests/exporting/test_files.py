"""What `lanewise.export` and `lanewise export` write, and what they refuse."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import lanewise
from lanewise.cli import main
from lanewise.settings import host_target
from tests.exporting.machines import STRICT, build, call, run_sample
from tests.support.onnx_models import Net, ints, noise, runtime_session
from tests.support.small_models import saved, two_layers

HOST = host_target().name


def exported_program(model, folder, **options):
    code, header, sample = lanewise.export(model, folder, target=HOST, **options)
    constants = dict(re.findall(r"#define MODEL_(\w+) (\S+)", header.read_text()))
    return build(HOST, folder / "program", sample, code), constants


def test_the_same_bytes_from_any_process_with_no_compiler_on_the_path(net, tmp_path):
    files = lanewise.export(net, tmp_path / "here", target="aarch64", name="net")
    assert files == [tmp_path / "here" / name for name in ("net.o", "net.h", "main.c")]
    assert sorted(files) == sorted((tmp_path / "here").iterdir())
    command = [sys.executable, "-m", "lanewise", "export", net, "--target", "aarch64", "--name", "net"]
    for seed in "12":
        shown = call(
            *command, "-o", seed, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed, "PATH": ""}
        )
        assert [(tmp_path / name).read_bytes() for name in shown.decode().split()] == [
            file.read_bytes() for file in files
        ]


def test_the_function_stays_callable_once_its_package_is_imported():
    importlib.import_module("lanewise.exporting.files")
    assert lanewise.export.__name__ == "export" and "export" in lanewise.__all__


def test_the_header_serves_cpp(net, tmp_path):
    code, _, sample = lanewise.export(net, tmp_path, target=HOST)
    call("g++", "-std=c++11", *STRICT, "-pthread", code, "-x", "c++", sample, "-o", tmp_path / "program")
    assert b"MODEL_OUTPUT_Y: largest value" in call(tmp_path / "program")


def test_any_tensor_name_is_safe(tmp_path):
    names = [
        "a/b:0",
        "a.b.0",
        "A_B_0_1",
        "*/\n#error x\\",
        "??/",
        "/*",
        "图像",
        "9",
        "$name",
        "x" * 999,
        "x" * 998,
    ]
    infos = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in names]
    graph = helper.make_graph(
        [helper.make_node("Sum", names, ['"%s'])], "g", infos, [onnx.ValueInfoProto(name='"%s')]
    )
    program, constants = exported_program(helper.make_model(graph), tmp_path)
    indices = [value for key, value in constants.items() if re.fullmatch(r"INPUT_\w+_INDEX", key)]
    assert indices == [str(index) for index in range(len(names))]
    assert constants["INPUT_A_B_0_INDEX"] == "0" and constants["INPUT_A_B_0_1_INDEX"] == "1"
    arrays = noise(len(names), 2)
    np.testing.assert_allclose(run_sample([program], tmp_path, arrays, arrays[:1])[0], arrays.sum(0), 1e-5)


def test_tensors_of_every_kind_keep_the_order_of_the_model(tmp_path):
    net = Net()
    net.input(np.ones(3))
    pixels, scalar = net.input(np.arange(6, dtype=np.uint8)), net.input(noise())
    x = net.Mul(net.Cast(pixels, to=onnx.TensorProto.FLOAT), scalar)
    empty = net.Slice(x, ints(0), ints(0))
    model = net.model(net.ArgMax(x, keepdims=0), scalar, net.Shape(x), net.Less(x, scalar), empty, x)
    expected = list(runtime_session(model)(net.feeds).values())
    program, constants = exported_program(model, tmp_path)
    assert [value for key, value in constants.items() if key.endswith("_TYPE")] == [
        *("double", "uint8_t", "float"),
        *("int64_t", "float", "int64_t", "uint8_t", "float", "float"),
    ]
    for found, wanted in zip(
        run_sample([program], tmp_path, net.feeds.values(), expected), expected, strict=True
    ):
        np.testing.assert_array_equal(found, wanted)


def test_a_quantised_model_has_its_scale_in_the_header(shared, tmp_path):
    path, image = shared / "models/tflite/vww_int8.tflite", (noise(1, 96, 96, 3) * 30).astype(np.int8)
    model = lanewise.load(path)
    program, constants = exported_program(
        path, tmp_path, shapes={model.inputs[0].name: np.array(image.shape)}
    )
    assert np.float32(constants["OUTPUT_IDENTITY_INT8_SCALE"].removesuffix("f")) == model.outputs[0].scale
    assert constants["OUTPUT_IDENTITY_INT8_ZERO_POINT"] == "(-128)"
    np.testing.assert_array_equal(run_sample([program], tmp_path, [image], [model(image)]), [model(image)])


@pytest.mark.parametrize("shape", ["x=2,3,9,20", "2x3x9x20"])
def test_a_chosen_shape_reaches_the_header(tmp_path, shape):
    path = two_layers(tmp_path / "net.onnx", "N,3,H,W")
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(path), "--target", "armv7", "--shape", shape, "-o", str(tmp_path)])
    assert re.findall(r"OUTPUT_Y_DIM\d (\d+)", (tmp_path / "model.h").read_text()) == ["2", "4", "9", "20"]


@pytest.mark.parametrize(
    "arguments", [["-t", "0"], ["-t", "5"], ["-n", "x"], ["missing"], ["main.c"], [*"abc"]]
)
def test_the_sample_program_refuses_bad_arguments(net, tmp_path, arguments):
    program, _ = exported_program(net, tmp_path)
    done = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and re.match("usage: |missing: |main.c: expected exactly 110592", done.stderr)


def test_the_sample_program_keeps_its_input(net, tmp_path):
    program, _ = exported_program(net, tmp_path)
    (tmp_path / "x.bin").write_bytes(bytes(110592))
    done = subprocess.run([program, "x.bin", "./x.bin"], cwd=tmp_path, capture_output=True, text=True)
    assert "also an input" in done.stderr and (tmp_path / "x.bin").read_bytes() == bytes(110592)


OPEN = "g (float[N,4] x) => (float[N,4] y) { y = Relu (x) }"
FIXED = OPEN.replace("N", "1")
REFUSALS = [
    (FIXED, {"target": "neon"}, "unknown target 'neon'; choose from .*aarch64"),
    (FIXED, {"os": "windows"}, "'windows'; choose from linux, android, macos"),
    (FIXED, {"target": "armv7", "os": "macos"}, "no armv7 for os 'macos'"),
    *[(FIXED, {"name": name}, "the name must be") for name in ("", "2d", "a-b", "../a", "a\n", "é", None)],
    (FIXED, {"threads": 0}, "threads must be"),
    (OPEN, {}, r"input 'x' has the unfixed shape \('N', 4\)"),
    (OPEN, {"shapes": {"z": (1, 4)}}, "no input 'z'"),
    (OPEN, {"shapes": (1, 4)}, "shapes must be a dict"),
    (OPEN, {"shapes": {"x": (1, 5)}}, r"must have shape \('N', 4\), not \(1, 5\)"),
    *[(OPEN, {"shapes": {"x": shape}}, "positive whole") for shape in ((-1, 4), (1.5, 4), "1,4", 4)],
    (OPEN, {"shapes": {"x": (1 << 27, 4)}, "target": "armv7"}, "too large for the 32 bits of armv7"),
    ("g (float[2,2] x) => (float y) { [odd] y = Det (x) }", {}, r"Det \(first at .*odd"),
    ("g (float[1,1,4,4] x, float[4] s) => (float y) { y = Resize (x, , s) }", {}, "the values of 's' decide"),
]


@pytest.mark.parametrize(("text", "options", "message"), REFUSALS)
def test_a_refusal_names_its_cause_and_leaves_nothing(tmp_path, text, options, message):
    model = saved(tmp_path / "net.onnx", text)
    with pytest.raises(lanewise.LanewiseError, match=message):
        lanewise.export(model, tmp_path / "new/out", **{"target": "aarch64"} | options)
    assert list(tmp_path.iterdir()) == [model]


def test_a_full_disk_leaves_folders_as_they_were(net, tmp_path, monkeypatch):
    before = {file: file.read_bytes() for file in lanewise.export(net, tmp_path / "old", target="armv7")}
    write = Path.write_bytes

    def fill_up(path, contents):
        if b"int main" in contents:
            raise OSError(28, "No space left on device")
        write(path, contents)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    for folder in ("old", "new/out"):
        with pytest.raises(lanewise.InputError, match="No space left"):
            lanewise.export(net, tmp_path / folder, target="aarch64")
    assert sorted(tmp_path.iterdir()) == [net, tmp_path / "old"]
    assert {file: file.read_bytes() for file in (tmp_path / "old").iterdir()} == before


def test_something_in_the_way_is_named(net, tmp_path):
    (tmp_path / "main.c").mkdir()
    for folder, message in ((tmp_path, r"main\.c: it is a folder"), (net, "is not a folder")):
        with pytest.raises(lanewise.InputError, match=message):
            lanewise.export(net, folder, target="aarch64")
    assert sorted(tmp_path.iterdir()) == [tmp_path / "main.c", net]
