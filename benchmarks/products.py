"""One product with a constant matrix, on the same rows divided among the leading axes in many ways."""

import random
from time import perf_counter

import numpy as np
import onnx
import onnx.parser

import lanewise
from lanewise.tools.comparing.race import typical

DEPTH, OUTPUTS = 768, 3072
SPLITS = {
    320: [(320,), (1, 320), (40, 8), (64, 5), (320, 1), (8, 8, 5), (1, 2, 160), (20, 16, 1)],
    16: [(16,), (1, 16), (4, 4), (8, 2), (16, 1), (2, 2, 4)],
    5: [(5,), (1, 5), (5, 1)],
}
_FLOAT = "y = MatMul (x, w)"
# The nodes, and the precision to load them with.
ARITHMETICS = {
    "float32": (_FLOAT, "float32"),
    "fast": (_FLOAT, "fast"),
    "int8": (
        """q = QuantizeLinear (x, scale, zero)  d = DequantizeLinear (q, scale, zero)
        v = DequantizeLinear (bytes, scale)  y = MatMul (d, v)""",
        "float32",
    ),
    "int8, dynamic": (
        """q, s, z = DynamicQuantizeLinear (x)  sums = MatMulInteger (q, bytes, z)
        f = Cast <to = 1> (sums)  both = Mul (s, scale)  y = Mul (f, both)""",
        "float32",
    ),
}
_CALLS = 10  # in a burst


def _model(nodes: str, leading: tuple[int, ...], is_open: bool) -> bytes:
    weights = np.random.default_rng(0).integers(-127, 128, (DEPTH, OUTPUTS), np.int8)
    constants = {
        "w": np.float32(weights / 99),
        "bytes": weights,
        "scale": np.float32(0.03),
        "zero": np.uint8(128),
    }
    shape = ", ".join([f"axis{i}" if is_open else str(n) for i, n in enumerate(leading)])
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 19]> g (float[{shape}, {DEPTH}] x) => (y) {{{nodes}}}'
    )
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(constants[x], x) for x in constants if x in read
    )
    return model.SerializeToString()


def measure(arithmetic: str, rows: int, threads: int, rounds: int) -> dict[str, float]:
    """The milliseconds of each split. They take turns in one process, and must all give the same answer."""
    (nodes, precision), x = (
        ARITHMETICS[arithmetic],
        np.random.default_rng(1).standard_normal((rows, DEPTH), np.float32),
    )
    calls, answers = {}, []
    for leading in SPLITS[rows]:
        for is_open in (False, True):
            model = lanewise.load(_model(nodes, leading, is_open), threads, precision=precision)
            name = f"{'x'.join(map(str, leading))}, {'open' if is_open else 'fixed'}"
            calls[name] = model, x.reshape(*leading, DEPTH)
            answers.append(model(calls[name][1]).reshape(rows, OUTPUTS))
    if not all(np.array_equal(answer, answers[0]) for answer in answers):
        raise RuntimeError(f"the splits of {rows} rows differ in {arithmetic}")
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name in random.sample(list(calls), len(calls)):
            model, input = calls[name]
            for _ in range(_CALLS):
                start = perf_counter()
                model(input)
                times[name].append(perf_counter() - start)
    return {name: typical(each) * 1e3 for name, each in times.items()}
