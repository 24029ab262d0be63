import numpy as np
import onnx
import pytest

from tests.support.onnx_models import Net, filters, noise

pytestmark = pytest.mark.usefixtures("scaling_host")
FAST = "--precision", "fast"


def three_layers(outlier=0):
    """The second layer's input can have one huge channel, which its filters ignore."""
    net, bias, second = Net(), np.zeros(128, np.float32), filters(128, 128, 1, 1, seed=1)
    bias[0], second[:, 0] = outlier, 0
    y = net.Relu(net.Conv(net.input(noise(1, 128, 6, 6)), filters(128, 128, 1, 1), bias))
    net.Conv(net.Relu(net.Conv(y, second)), filters(128, 128, 1, 1, seed=2))
    onnx.save(net.model(), "m.onnx")
    np.save("x.npy", net.feeds["x0"])


def test_each_command_takes_it(cli):
    three_layers()
    for command in ("inspect", "profile"):
        assert "quantise" in str(cli(command, "m.onnx", "--json", *FAST).json["steps"])
        assert "quantise" not in str(cli(command, "m.onnx", "--json").json["steps"])
    assert cli("bench", "m.onnx", "--rounds", 1, "--json", *FAST).json["precision"] == "fast"
    cli("run", "m.onnx", "x.npy", "-o", "float32.npy")
    cli("run", "m.onnx", "x.npy", "-o", "fast.npy", *FAST)
    assert 0 < abs(np.load("fast.npy") - np.load("float32.npy")).max() < 2e-3


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx x.npy",
        "inspect m.onnx",
        "profile m.onnx",
        "bench m.onnx",
        "verify m.onnx",
        "demo",
        "export m.onnx --target avx2 -o out",
    ],
)
def test_a_bad_value_is_refused(cli, command):
    three_layers()
    code, _, error = cli(*command.split(), "--precision", "half")
    assert code == 1 and "precision must be 'float32' or 'fast'" in error


def test_verify_gives_the_error_against_float32(cli):
    three_layers()
    outcome = cli("verify", "m.onnx", "x.npy", "--numpy", "--json", *FAST)
    cli("run", "m.onnx", "x.npy", "-o", "float32.npy")
    cli("run", "m.onnx", "x.npy", "-o", "fast.npy", *FAST)
    float32, (error,) = np.load("float32.npy"), outcome.json["fast"]["errors"].values()
    assert outcome.code == 0 and outcome.json["fast"]["scaled_layers"] == 3
    assert error == pytest.approx(
        np.linalg.norm(np.load("fast.npy") - float32) / np.linalg.norm(float32), 1e-3
    )


def test_verify_names_the_step_that_adds_most(cli):
    three_layers(outlier=1e4)
    outcome = cli("verify", "m.onnx", "x.npy", "--numpy", "--json", *FAST)
    worst, steps = outcome.json["fast"]["adds_most"], cli("inspect", "m.onnx", "--json", *FAST).json["steps"]
    assert outcome.code == 1 and outcome.json["match"] and not outcome.json["fast"]["match"]
    assert "Conv 'n2'" in worst["nodes"] and "Conv 'n0'" not in worst["nodes"]
    assert "Conv 'n2'" in steps[worst["step"]]["nodes"]
    assert f"step {worst['step']} " in cli("verify", "m.onnx", "x.npy", "--numpy", *FAST).out
    assert cli("verify", "m.onnx", "x.npy", "--numpy", "--tolerance", 0.5, *FAST).code == 0
