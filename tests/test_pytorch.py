import sys

import numpy as np
import pytest

import lanewise
from tests.support.availability import require_module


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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), [("convnext_atto", 224), ("mobilevit_xxs", 256)])
def test_hybrid_architectures_are_native(name, side):
    torch, timm = require_module("torch"), require_module("timm")
    torch.manual_seed(0)
    module, x = timm.create_model(name).eval(), torch.randn(1, 3, side, side)
    expected = module(x).detach().numpy()
    found = lanewise.from_torch(module, x, fallback="error")(x.numpy())
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * abs(expected).max())


def test_without_pytorch_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(lanewise.InputError, match="pip install torch onnxscript"):
        lanewise.from_torch(None, None)
