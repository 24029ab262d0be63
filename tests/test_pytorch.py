import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import lanewise
from tests.support.availability import require, require_module

pytestmark = pytest.mark.slow  # PyTorch takes seconds to import and to export


def test_a_module_runs_in_evaluation_mode_and_is_left_as_it_was(capsys):
    torch = require_module("torch")
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.SiLU().eval(), torch.nn.Dropout()
    module, x = torch.nn.Sequential(*layers), torch.randn(2, 3, 9, 9)
    model = lanewise.from_torch(module, x, fallback="error")
    assert [layer.training for layer in layers] == [True, True, False, True]
    assert not capsys.readouterr().out
    np.testing.assert_allclose(model(x.numpy()), module.eval()(x).detach(), atol=1e-5)
    with pytest.raises(lanewise.ModelError, match="PyTorch cannot export"):
        lanewise.from_torch(module, np.zeros((1, 5, 9, 9), np.float32))


@pytest.mark.parametrize("form", ["tuple", "keywords", "list", "one list", "one dict"])
def test_an_example_that_is_given_twice_is_two_inputs(form):
    torch = require_module("torch")
    x = torch.ones(2, 3)
    forward, example = {
        "tuple": (lambda self, a, b: a - 2 * b, (x, x)),
        "list": (lambda self, a, b: a - 2 * b, [x, x.numpy()]),
        "keywords": (lambda self, a, b: a - 2 * b, {"a": x, "b": x}),
        "one list": (lambda self, pair: pair[0] - 2 * pair[1], [x, x]),
        "one dict": (lambda self, pair: pair["a"] - 2 * pair["b"], {"a": x, "b": x}),
    }[form]
    module = type("Difference", (torch.nn.Module,), {"forward": forward})()
    a, b = np.random.default_rng(0).standard_normal((2, 2, 3), np.float32)
    np.testing.assert_allclose(lanewise.from_torch(module, example)(a, b), a - 2 * b, atol=1e-6)


def test_exported_architectures_are_native_and_match(shared, tmp_path):
    require(find_spec("torch") and find_spec("timm"), "needs the Python packages torch and timm")
    names = ["mobilenetv2_100", "efficientnet_b0", "resnet18", "convnext_atto", "mobilevit_xxs"]
    subprocess.run([sys.executable, shared / "tools/export_architectures.py", tmp_path, *names], check=True)
    for name in names:
        path = tmp_path / f"{name}.onnx"
        model = lanewise.load(path, threads=2, fallback="error")
        x = np.random.default_rng(0).standard_normal(model.inputs[0].shape, np.float32)
        (expected,) = require_module("onnxruntime").InferenceSession(path).run(None, {"x": x})
        np.testing.assert_allclose(model(x), expected, rtol=0, atol=1e-4 * abs(expected).max(), err_msg=name)


def test_without_pytorch_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(lanewise.InputError, match="pip install torch onnxscript"):
        lanewise.from_torch(None, None)
