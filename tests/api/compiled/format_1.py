"""The models in the kept files. `python -m tests.api.compiled.format_1` writes those again.

Do so only until a release has format 1. From then on, the files stand for those that users have kept.

Only TFLite has state, and not every system has LiteRT, so the oracle is the same model in ONNX.
"""

from pathlib import Path

import numpy as np

import lanewise
from tests.api.compiled.models import with_weights
from tests.importers.tflite.test_variables import accumulate, branch, is_positive, loop, plus
from tests.support.tflite_models import LiteNet

PATH = Path(__file__).with_suffix(".lanewise")
ENDS_PATH = PATH.with_stem("format_1_ends")
HEIGHTS, WIDTH, CHANNELS = range(32, 97, 16), 48, 8


def waves(*shape):
    """In place of seeded noise, which a later NumPy may draw differently."""
    return np.sin(np.arange(np.prod(shape)) * 0.7).astype(np.float32).reshape(shape)


FILTERS, START = waves(CHANNELS, 3, 3, CHANNELS) / 8, waves(CHANNELS)


def tflite_model():
    """`y` convolves `x`. `z` is a running total if `v` is positive, else -`v`, doubled `trips` times."""
    net = LiteNet()
    x = net.input(waves(1, HEIGHTS[0], WIDTH, CHANNELS), dynamic=[1])
    v, trips = net.input(START), net.input(START[:1])
    net.initialise(total=START)
    window = {"strideW": 1, "strideH": 1, "dilationWFactor": 1, "dilationHFactor": 1}
    y = net.add("CONV_2D", x, FILTERS, START, options="Conv2D", **window)
    net.graph.tensors[y].shape = net.graph.tensors[x].shape
    net.graph.tensors[y].shapeSignature = net.graph.tensors[x].shapeSignature

    first, second, test, body = [net.subgraph() for _ in range(4)]
    first.returns(accumulate(first, first.handle("total"), first.input(START)))
    second.returns(second.add("NEG", second.input(START)))
    left, _ = test.input(START[:1]), test.input(START)
    test.returns(test.add("GREATER", left, np.float32([0]), dtype=bool))
    left, z = body.input(START[:1]), body.input(START)
    body.returns(plus(body, left, np.float32([-1])), plus(body, z, z))
    _, z = loop(net, test, body, trips, branch(net, is_positive(net, v), first, second, v))
    net.signature("main", {"x": x, "v": v, "trips": trips}, {"y": y, "z": z})
    return net.model(y, z)


def onnx_model():
    """Its caller carries the state, from `next` to `total`."""
    graph = """(float[1,h,w,c] x, float[c] v, float[1] trips, float[c] total)
    => (float[1,h,w,c] y, float[c] z, float[c] next) <float zero = {0}, float two = {2}> {
        planes = Transpose <perm = [0, 3, 1, 2]> (x)
        convolved = Conv <pads = [1, 1, 1, 1]> (planes, filters, bias)
        y = Transpose <perm = [0, 2, 3, 1]> (convolved)
        sum = ReduceSum (v)
        is_positive = Greater (sum, zero)
        added = Add (total, v)
        negated = Neg (v)
        next = Where (is_positive, added, total)
        side = Where (is_positive, added, negated)
        factor = Pow (two, trips)
        z = Mul (side, factor)
    }"""
    return with_weights(graph, filters=FILTERS.transpose(0, 3, 1, 2), bias=START)


def write(path):
    options = {"target": ["sse2", "aarch64"], "threads": [1, 2], "precision": "float32", "signature": "main"}
    return lanewise.compile(tflite_model(), path, shapes={"x": (1, HEIGHTS, WIDTH, CHANNELS)}, **options)


def write_ends(path):
    """Each of a grey picture's two rows is a box, with its score in eighths."""
    graph = """(float[1,1,2,6] x) => (float[1,2,6] y) <int64[3] shape = {1, 2, 6}> {
        rows = Reshape (x, shape)
        y = Mul (rows, scales)
    }"""
    ends = {
        "preprocess": lanewise.Preprocess("gray", mean=0, std=1),
        "postprocess": lanewise.Boxes(0.5, head="end-to-end"),
    }
    model = with_weights(graph, scales=np.float32([1, 1, 1, 1, 1 / 8, 1]))
    return lanewise.compile(model, path, target=["sse2", "aarch64"], threads=1, precision="float32", **ends)


if __name__ == "__main__":
    write(PATH)
    write_ends(ENDS_PATH)
