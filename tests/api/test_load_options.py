"""`signature`, `shapes` and LANEWISE_FALLBACK."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import lanewise
from lanewise import InputError, ModelError, UnsupportedError
from tests.support.availability import require_module
from tests.support.onnx_models import Net, noise, runtime_session
from tests.support.small_models import two_layers
from tests.support.tflite_models import LiteNet


def field_case(shared, name):
    feeds = dict(np.load(shared / f"field/cases/{name}.npz"))
    expected = {
        key.removeprefix("expected:"): feeds.pop(key) for key in list(feeds) if key.startswith("expected:")
    }
    return shared / f"field/cases/{name}.tflite", feeds, expected


def assert_gives(model, feeds, expected):
    for copy in (model, pickle.loads(pickle.dumps(model))):
        outputs = copy.run(feeds)
        assert outputs.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_allclose(outputs[name], array, rtol=1e-4, atol=1e-5, strict=True)


def test_a_signature_picks_the_subgraph(shared):
    path, feeds, expected = field_case(shared, "tflite_two_signatures")
    for _ in ("cold", "warm"):
        assert {info.name for info in lanewise.load(path).outputs}.isdisjoint(expected)
        assert_gives(lanewise.load(path, signature="encode"), feeds, expected)


def test_a_signature_tells_outputs_apart(shared):
    path, feeds, expected = field_case(shared, "tflite_shuffled_outputs")
    assert_gives(lanewise.load(path), feeds, expected)
    runner = require_module("ai_edge_litert.interpreter").Interpreter(path).get_signature_runner()
    (image,) = feeds.values()
    assert_gives(lanewise.load(path, signature="serving_default"), {"image": image}, runner(image=image))


def test_inspect_lists_signatures(shared):
    path, feeds, expected = field_case(shared, "tflite_two_signatures")
    command = [sys.executable, "-m", "lanewise", "inspect", path, "--json"]
    signatures = json.loads(subprocess.check_output(command))["signatures"]
    assert signatures.keys() == {"encode", "decode"}
    assert signatures["encode"] == {"inputs": list(feeds), "outputs": list(expected)}


def test_a_signature_may_name_an_output_like_an_input_and_name_it_twice():
    net, x = LiteNet(), noise(2, 3)
    given = net.input(x)
    negated, size = net.add("NEG", given), net.add("ABS", given)
    net.signature("step", {"state": given}, {"state": negated, "size": size, "again": negated})
    for _ in ("cold", "warm"):
        model = lanewise.load(net.model(size, negated), signature="step")
        for _ in range(2):
            assert_gives(model, {"state": x}, {"state": -x, "size": abs(x), "again": -x})


def test_shapes_override_a_tflite_file(shared):
    path, feeds, expected = field_case(shared, "tflite_fixed_size_resized")
    ((name, x),) = feeds.items()
    with pytest.raises(InputError, match="must have shape"):
        lanewise.load(path).run(feeds)
    model = lanewise.load(path, shapes={name: np.array(x.shape)})
    assert [info.shape for info in model.outputs] == [array.shape for array in expected.values()]
    assert_gives(model, feeds, expected)
    model = lanewise.load(path, shapes={name: (None, None, None, 3)})
    assert all(set(info.shape) == {None} for info in model.outputs)
    assert_gives(model, feeds, expected)


@pytest.mark.parametrize("declared", ["1,3,16,16", "N,3,H,W"])
def test_shapes_fix_or_override_an_onnx_file(tmp_path, declared):
    feeds = {"x": noise(2, 3, 5, 9)}
    oracle = runtime_session(two_layers(tmp_path / "open.onnx", "N,3,H,W"))
    model = lanewise.load(two_layers(tmp_path / "net.onnx", declared), shapes={"x": (2, 3, 5, 9)})
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((2, 3, 5, 9), (2, 4, 5, 9))
    assert_gives(model, feeds, {"y": oracle(feeds)["y"]})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"signature": "encode"}, InputError, "only TFLite"),
        ({"signature": 0}, InputError, "must be a str"),
        ({"shapes": {"image": (1, 3, 4, 4)}}, InputError, "no input 'image'"),
        ({"shapes": (1, 3, 4, 4)}, InputError, "must be a dict"),
        ({"shapes": {"x": (-1, 3, 4, 4)}}, InputError, "None for an open one"),
        ({"shapes": {"x": "1x3x4x4"}}, InputError, "must hold sizes"),
        ({"shapes": {"x": (1, 5, 4, 4)}}, ModelError, "channels"),
    ],
)
def test_mistakes(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        lanewise.load(two_layers(tmp_path / "net.onnx"), **options)


def test_a_missing_signature_lists_the_others(shared):
    with pytest.raises(InputError, match=r"no signature 'other'.*encode"):
        lanewise.load(shared / "field/cases/tflite_two_signatures.tflite", signature="other")


def test_the_fallback_switch(monkeypatch):
    net = Net()
    net.Det(net.input(noise(3, 3)))
    monkeypatch.setenv("LANEWISE_FALLBACK", "error")
    with pytest.raises(UnsupportedError, match="Det"):
        lanewise.load(net.model())
    with pytest.warns(match="Det"):
        lanewise.load(net.model(), fallback="warn")
    monkeypatch.setenv("LANEWISE_FALLBACK", "never")
    with pytest.raises(InputError, match="LANEWISE_FALLBACK must be 'warn' or 'error'"):
        lanewise.load(net.model())
