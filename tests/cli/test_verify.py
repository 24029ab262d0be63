from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from PIL import Image

from lanewise.cli import verify
from lanewise.graph.operators.spatial import Pool
from tests.support.availability import require_module
from tests.support.onnx_models import Net, noise
from tests.support.small_models import saved
from tests.support.weight_only import MS, Blocks


def test_against_onnx_runtime(cli, net):
    require_module("onnxruntime")
    code, out, _ = cli("verify", net)
    assert code == 0 and "Matches ONNX Runtime" in out


def test_against_numpy_where_no_engine_is_installed(cli, net, monkeypatch):
    monkeypatch.setattr("lanewise.tools.comparing.engines.EngineAdapter.version", lambda engine: None)
    report = cli("verify", net, "--json").json
    assert report["match"] and report["reference"] == "the NumPy meaning"


@pytest.mark.parametrize("order", ["good, bad", "bad, good"])
def test_the_first_node_to_diverge_is_named(cli, monkeypatch, order):
    text = f"""g (float[1,8,6,6] x) => (float[1,8,6,6] y) {{
        a = Relu (x)
        [culprit] b = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (a)
        bad = Abs (b)
        c = Neg (x) d = Abs (c) e = Neg (d) good = Abs (e)
        y = Add ({order})
    }}"""
    saved("m.onnx", text)
    right = Pool.evaluate
    monkeypatch.setattr(Pool, "evaluate", lambda pool, x: right(pool, x) + 1)
    outcome = cli("verify", "m.onnx", "--numpy", "--json")
    found = outcome.json["divergence"]
    assert outcome.code == 1 and found["nodes"] == ["MaxPool 'culprit'"]
    assert "MaxPool 'culprit'" in cli("inspect", "m.onnx", "--json").json["steps"][found["step"]]["nodes"]
    assert f"step {found['step']} " in cli("verify", "m.onnx", "--numpy").out


def test_a_difference_that_no_step_explains(cli, net, monkeypatch):
    another = nullcontext(("another", lambda feeds: [np.zeros((1, 4, 16, 16))]))
    monkeypatch.setattr(verify, "reference", lambda *_: another)
    code, out, _ = cli("verify", net)
    assert code == 1 and "DIFFERS" in out and "No step diverges" in out


def test_scores_beside_boxes_are_judged_on_their_own_scale(cli, monkeypatch):
    scales = np.float32([640] * 4 + [1] * 8)[:, None]
    saved("m.onnx", "g (float[1,12,50] x) => (float[1,12,50] y) { y = Mul (x, scales) }", scales=scales)
    assert cli("verify", "m.onnx", "--numpy").code == 0
    halves = nullcontext(("another", lambda feeds: [np.where(scales > 1, feeds["x"] * scales, 0.5)]))
    monkeypatch.setattr(verify, "reference", lambda *_: halves)
    assert "DIFFERS" in cli("verify", "m.onnx").out


def test_a_quantised_model_is_judged_by_its_own_noise(cli, shared):
    model = shared / "models" / "tflite" / "mobilenet_v2_int8.tflite"
    with Image.open(shared / "images" / "cat.png") as photo:
        np.save("cat.npy", np.asarray(photo.convert("RGB").resize((224, 224)))[None])
    assert cli("verify", model, "cat.npy").code == 0


def test_a_small_bias_in_a_quantised_model_is_not_noise(cli, monkeypatch):
    text = """g (float[1,8,6,6] x) => (uint8[1,8,5,5] y) {
        [culprit] a = MaxPool <kernel_shape = [2, 2]> (x)
        y = QuantizeLinear (a, scale)
    }"""
    saved("m.onnx", text, scale=np.array(0.004, np.float32))
    assert "spreads" in cli("verify", "m.onnx", "--numpy").out
    right = Pool.evaluate
    monkeypatch.setattr(Pool, "evaluate", lambda pool, x: right(pool, x) + 0.008)
    outcome = cli("verify", "m.onnx", "--numpy", "--json")
    assert outcome.code == 1 and outcome.json["divergence"]["nodes"] == ["MaxPool 'culprit'"]
    assert cli("verify", "m.onnx", "--numpy", "--tolerance", 0.02).code == 0


@pytest.mark.parametrize("form", ["MatMulNBits", "DequantizeLinear"])
def test_weight_only_matrices_are_judged_without_the_peers_rounding(cli, form):
    net, blocks = Net(21), Blocks((64, 128), (1, 32))
    x = net.input(noise(40, 128))
    if form == "MatMulNBits":
        operands, attributes = blocks.matmul_nbits()
        net.MatMulNBits(x, *operands, accuracy_level=4, **attributes, **MS)
    else:
        net.MatMul(x, net.DequantizeLinear(*Blocks((128, 64), (32, 1)).typed(), axis=0, block_size=32))
    onnx.save(net.model(), "m.onnx", save_as_external_data=True)
    report = cli("verify", "m.onnx", "--json").json
    assert report["match"] and report["reference"].startswith("ONNX Runtime")


def test_a_model_of_tokens_is_judged_by_nudging_its_biases(cli, monkeypatch):
    """Every value lies on a tie, and another engine might as well round each the other way."""
    net, ties = Net(), np.arange(40, dtype=np.float32) + 0.5
    x = net.Add(net.Gather(np.zeros((3, 40), np.float32), net.input(np.int64([0, 1, 2]))), ties)
    net.DequantizeLinear(net.QuantizeLinear(x, np.float32(1)), np.float32(1))
    onnx.save(net.model(), "m.onnx")
    for answer, matches in ((np.floor(ties), True), (ties + 9, False)):
        monkeypatch.setattr("lanewise.Model.run", lambda _, feeds, y=answer: {"t3_0": np.tile(y, (3, 1))})
        assert cli("verify", "m.onnx", "--json").json["match"] == matches


def test_a_random_operator_is_named_as_the_cause(cli):
    saved("m.onnx", "g (float[9] x) => (float[9] y) { y = RandomNormalLike (x) }")
    code, out, _ = cli("verify", "m.onnx")
    assert code == 1 and "random operators" in out
