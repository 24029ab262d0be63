"""The peak memory of a process that loads large weights with an empty cache, and runs them. Needs Linux."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from tests.support.onnx_models import Net, noise
from tests.support.tflite_models import LiteNet

WEIGHT_BYTES = 500_000_000  # as float32

_LOAD = """
import re, sys
import numpy, lanewise
model = lanewise.load(sys.argv[1], 1)
model(*[numpy.ones([n if type(n) is int else 1 for n in info.shape], info.dtype) for info in model.inputs])
print(int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) * 1024)
"""


def _matrices(size: int, count: int) -> list[np.ndarray]:
    side = round((size / 4 / count) ** 0.5)
    return [np.resize(noise(100_003, seed=seed) / side**0.5, (side, side)) for seed in range(count)]


def _onnx(
    path: Path,
    size: int,
    layers: int = 1,
    external: bool = False,
    batch: int | str = 1,
    dtype: type = np.float32,
) -> None:
    net, matrices = Net(), _matrices(size, layers)
    x = net.input(np.ones((1, len(matrices[0])), dtype), [batch, len(matrices[0])])
    while matrices:
        x = net.Relu(net.MatMul(x, matrices.pop().astype(dtype, copy=False)))
    onnx.save(net.model(), path, format="protobuf", save_as_external_data=external, location="weights")


def _tflite(path: Path, size: int) -> None:
    net, (matrix,) = LiteNet(), _matrices(size, 1)
    net.add("FULLY_CONNECTED", net.input(matrix[:1].copy()), matrix, None, options="FullyConnected")
    path.write_bytes(net.model())


# Each writes a model with weights of a given size.
MODELS: dict[str, Callable[[Path, int], None]] = {
    "ONNX, one matrix": _onnx,
    "ONNX, 40 matrices": partial(_onnx, layers=40),
    "ONNX, external data": partial(_onnx, layers=2, external=True),
    "ONNX, open batch": partial(_onnx, layers=2, batch="n"),
    "ONNX, float16": partial(_onnx, dtype=np.float16),
    "TFLite, one matrix": _tflite,
}


def peak_of(path: Path, cache: Path) -> int:
    """The bytes at the peak, imports counted."""
    environment = os.environ | {"LANEWISE_CACHE_DIR": str(cache)}
    return int(subprocess.check_output([sys.executable, "-c", _LOAD, path], env=environment))


def measure(name: str, folder: Path) -> dict[str, int]:
    with TemporaryDirectory(dir=folder) as own:
        MODELS[name](Path(own, "model"), WEIGHT_BYTES)
        return {"peak": peak_of(Path(own, "model"), Path(own, "cache")), "weights": WEIGHT_BYTES}
