"""The options for frames and boxes, in `compile` and `export`."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import lanewise
from lanewise import Boxes, Preprocess
from tests.api.compiled.models import detector
from tests.support.small_models import saved, two_layers
from tests.support.tflite_models import LiteNet

_IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_PLAIN = Preprocess("bgr", order="rgb", mean=0, std=255, fit="stretch", size=16)


def compiled_with(cli, model, options):
    outcome = cli("compile", model, "-t", 1, "-o", "a.lanewise", *options.split())
    assert outcome.code == 0, outcome.err
    return lanewise.load_compiled("a.lanewise")


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ("--preset UNIT", {}),
        ("--mean 0.5 --std 0.5", {"mean": 127.5, "std": 127.5}),
        ("--mean 0.5", {"mean": 127.5}),
        ("--mean 1,2,3", {"mean": (1, 2, 3), "std": 1}),
        ("--preset signed --std 64", {"mean": 127.5, "std": 64}),
        ("--preset imagenet --bgr", {"order": "bgr", "mean": _IMAGENET[0][::-1], "std": _IMAGENET[1][::-1]}),
        (
            "--std 255 --fit letterbox --fill 1,2,3 --align centre --antialias",
            {"fit": "letterbox", "fill": (1, 2, 3), "align": "centre", "antialias": True},
        ),
        (
            "--std 255 --source i420 --matrix bt709 --range full",
            {"source": "i420", "matrix": "bt709", "range": "full"},
        ),
    ],
)
def test_options_become_fields(cli, net, options, fields):
    model = compiled_with(cli, net, f"--source bgr {options}")
    assert (model.preprocess, model.postprocess) == (replace(_PLAIN, **fields), None)


def test_a_preset_follows_the_order_that_a_config_states(cli, net):
    Path("preprocessor_config.json").write_text(json.dumps({"do_flip_channel_order": True}))
    settings = compiled_with(cli, net, "--source rgb --preset imagenet").preprocess
    assert (settings.order, settings.mean) == ("bgr", _IMAGENET[0][::-1])


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 100), (np.int8, -7)])
def test_raw_gives_a_quantised_input_the_bytes(cli, dtype, zero):
    net, quantised = LiteNet(), {"grid": (0.0173, zero)}
    x = net.input(np.zeros((1, 16, 16, 1), dtype), **quantised)
    net.add("RESHAPE", x, np.int32([16, 16]), dtype=dtype, **quantised)
    Path("a.tflite").write_bytes(net.model())
    frame = np.arange(256, dtype=np.uint8).reshape(16, 16)
    found = compiled_with(cli, "a.tflite", "--source gray --preset raw")(frame)
    np.testing.assert_array_equal(found, frame.astype(int) + np.iinfo(dtype).min)


@pytest.mark.slow
def test_each_command_writes_what_its_function_does(cli):
    onnx.save(detector(), "a.onnx")
    options = "--source nv12 --preset unit --shape 3:1620,1920 --score .5 --overlap .3 --head yolox"
    options += " --max-boxes 7 --across-classes"
    same = {
        "preprocess": Preprocess("nv12", mean=0, std=255),
        "postprocess": Boxes(0.5, 0.3, head="yolox", limit=7, across_classes=True),
        "shapes": {"x0": (range(3, 1621), 1920)},
        "threads": 1,
    }
    assert compiled_with(cli, "a.onnx", options).postprocess == same["postprocess"]
    assert Path("a.lanewise").read_bytes() == lanewise.compile("a.onnx", "b", **same).read_bytes()
    assert cli("export", "a.onnx", "--target", "armv7", "-t", 1, "-o", "c", *options.split()).code == 0
    for file in lanewise.export("a.onnx", "d", target="armv7", **same):
        assert file.read_bytes() == Path("c", file.name).read_bytes()
    model = compiled_with(cli, "a.onnx", "--boxes")
    assert model.preprocess is None and model.postprocess.head == "yolox"


@pytest.mark.parametrize("command", ["compile", "export"])
@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--preset unit", 2, "--preset: it is for frames, so give --source"),
        ("--no-antialias", 2, "--no-antialias: it is for frames"),
        ("--source bgr --matrix bt601", 2, "--matrix: it is for nv12 and i420, not bgr"),
        ("--source yuyv", 2, "'yuyv' is not one of"),
        ("--source bgr --mean nan", 2, "expected numbers joined by commas"),
        ("--source bgr --size 1x2x3", 2, "a width and a height"),
        ("--source bgr --size 8", 1, "give --mean and --std, such as --mean 0 --std 255 for 0 to 1"),
        ("--source bgr --std 1", 1, "give --size WxH, or --size frame to follow"),
        ("--source bgr --std 0", 1, "--std cannot be zero"),
        ("--source bgr --std 1 --size 8 --fill 9", 1, "--fill and --align are for --fit letterbox"),
        ("--source bgr --std 1 --multiple 32", 1, "--multiple is for --size frame"),
        ("--source bgr --std 1 --size frame", 1, "a range of them, with --shape"),
        ("--score 25", 1, "--score must be a number from 0 to 1"),
        ("--boxes", 1, "boxes need a detector's outputs"),
    ],
)
def test_errors_name_options(cli, command, options, code, message):
    model = two_layers("open.onnx", "1,3,h,w")
    outcome = cli(command, model, "--target", "sse2", "-o", "out", *options.split())
    assert (outcome.code, os.listdir()) == (code, [model]) and message in outcome.err


def test_a_head_in_doubt_is_asked_for_by_its_option(cli):
    graph = (
        "g (float[1,3,32,32] x) => (float[1,21,8] y) { a = Flatten (x) b = MatMul (a, w) y = Reshape (b, s) }"
    )
    model = saved("a.onnx", graph, w=(3072, 168), s=np.array([1, 21, 8]))
    assert "--head yolox" in cli("compile", model, "--boxes", "-o", "a.lanewise").err


@pytest.mark.slow
def test_the_other_commands_take_the_file_and_show_no_hidden_input(cli):
    onnx.save(detector(), "a.onnx")
    compiled_with(cli, "a.onnx", "--source nv12 --preset unit --boxes")
    report, shown = cli("inspect", "a.lanewise", "--json").json, cli("inspect", "a.lanewise").out
    assert [x["name"] for x in report["inputs"]] == ["x0"] and report["postprocess"]["head"] == "yolox"
    assert "source='nv12'" in shown and "row bytes" not in shown
    np.save("frame.npy", np.zeros((6, 4), np.uint8))
    for given, size in (([], 1620 * 1920), (["--shape", "90x50"], 90 * 50), (["frame.npy"], 24)):
        assert cli("bench", "a.lanewise", *given, "--rounds", 1, "-t", 1).code == 0
        steps = cli("profile", "a.lanewise", *given, "-t", 1, "--json").json["steps"]
        assert size <= steps[-1]["bytes"] <= size + 300 * 24
        assert any("nv12" in step["kernel"] for step in steps)
    assert cli("bench", "a.lanewise", "frame.npy", "frame.npy").code == 1
