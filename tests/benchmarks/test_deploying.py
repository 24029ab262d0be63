import sys
from pathlib import Path

import pytest
from onnx import save
from onnx.parser import parse_model

import lanewise
from benchmarks import deploying
from tests.support.availability import require

_RELU = (
    '<ir_version: 8, opset_import: ["": 17]> relu (float[n,3,h,w] x) => (float[n,3,h,w] y) { y = Relu(x) }'
)


@pytest.fixture
def deployments(tmp_path):
    """Each engine, with a Relu in the place of both models."""
    require(sys.platform == "linux", "needs Linux")
    save(parse_model(_RELU), model := tmp_path / "relu.onnx")
    shapes = {"x": (range(1, 9), 3, range(1, 2000), range(1, 2000))}
    compiled = lanewise.compile(model, tmp_path / "relu.lanewise", shapes=shapes, threads=1)
    return {
        engine: deploying.Deployment(Path(sys.executable), engine, dict.fromkeys(deploying.RANGES, path))
        for engine, path in {"load_compiled": compiled, "load": model, "onnxruntime": model}.items()
    }


@pytest.mark.slow
def test_a_start_is_measured_in_the_process_that_answers(deployments):
    costs = deploying.starts(deployments, rounds=1)
    assert costs["load_compiled"]["first peak"] < costs["load"]["first peak"]  # which includes LLVM
    for each in costs.values():
        assert each["seconds"] > 0 and each["first peak"] < each["last peak"]


@pytest.mark.slow
def test_steady_times_follow_the_shape(deployments):
    ours = {"file": deployments["load_compiled"]}
    small, large = (deploying.steady(ours, "ppocr_det", (1, 3, n, n), 1, 2)["file"] for n in (8, 1600))
    assert len(small["rounds"]) == 2 and 10 * small["ms"] < large["ms"]
    with pytest.raises(RuntimeError, match="the process ended with status 1"):
        deploying.steady(ours, "ppocr_det", (1, 3, 8, 2000), 1, 2)
