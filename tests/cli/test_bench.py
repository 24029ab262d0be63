import pytest

from lanewise.tools.comparing.engines import EngineAdapter
from tests.support.availability import require_module
from tests.support.small_models import two_layers


def test_alone(cli):
    two_layers("m.onnx", "n,3,h,w")
    assert "--shape" in cli("bench", "m.onnx").err
    report = cli("bench", "m.onnx", "--shape", "1x3x16x16", "--rounds", 1, "--threads", 1, "--json").json
    assert report["threads"] == 1
    assert report["gflops"] * 1e9 * report["seconds"] == pytest.approx(2 * 63_488)


def test_against_the_engines_that_are_installed(cli, net, monkeypatch):
    require_module("onnxruntime")
    installed = {"lanewise": "1", "onnxruntime": "2"}
    monkeypatch.setattr(EngineAdapter, "version", lambda engine: installed.get(engine.distribution))
    code, out, _ = cli("bench", net, "--compare", "--rounds", 1)
    assert code == 0 and out.count("x  match") == 2 and "ONNX Runtime 2 " in out
    assert "Not installed: openvino, mnn, ncnn." in out
