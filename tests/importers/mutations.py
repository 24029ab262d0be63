"""Seeded damage to small models: python -m tests.importers.mutations FIRST COUNT [--run]

Each mutant is read and traced or, with --run, loaded and run. Anything but a result or a LanewiseError
ends the process, whose memory and time are capped; the last seed printed is the one to blame.
"""

import contextlib
import copy
import random
import resource
import signal
import sys
import warnings

import numpy as np
from onnx import TensorProto

import lanewise
from lanewise.graph.node import Input
from lanewise.importers import read_model
from lanewise.importers.compositions.decompositions import computed_type
from lanewise.program.parts import Call
from tests.importers.sequence_nets import sequence_nets
from tests.support.onnx_models import Net, floats, ints, noise
from tests.support.tflite_models import LiteNet, detection_net

_EDGES = [0, 1, -1, 2, 3, 4, 5, -5, 7, 64, 1000, 2**16, 2**24, 2**31 - 1, -(2**31)]
_SECONDS, _BYTES = 20, 6 << 30
_LIMITS = lanewise.Limits(memory_bytes=1 << 28, nodes=2000)  # the nodes bound the trips of a loop


def _onnx_nets():
    net = Net()
    x = net.input(noise(1, 3, 8, 8))
    x = net.Conv(x, noise(4, 3, 3, 3), noise(4), pads=[1] * 4, strides=[1, 1], dilations=[1, 1], group=1)
    x = net.Clip(net.BatchNormalization(x, *[abs(noise(4))] * 4), np.float32(0), np.float32(6))
    x = net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    x = net.ConvTranspose(x, noise(4, 2, 2, 2), strides=[2, 2], group=2, output_padding=[1, 0])
    x = net.Resize(net.MaxPool(x, kernel_shape=[2, 2]), None, floats(1, 1, 2, 0.5), mode="linear")
    net.Softmax(
        net.Gemm(net.Flatten(net.GlobalAveragePool(x), axis=1), noise(3, 4), noise(3), transB=1), axis=1
    )
    yield net
    net = Net()
    x = net.Pad(net.input(noise(2, 4, 3, 5), ["n", 4, 3, 5]), ints(0, 0, 1, 1, 0, 0, 0, 2), mode="reflect")
    a, b = net.Split(net.SpaceToDepth(x, blocksize=2), ints(6, 10), axis=1, outputs=2)
    a = net.Tile(net.Gather(a, ints(0, 5, 2), axis=1), ints(1, 2, 1, 1))
    x = net.Concat(a, net.Slice(b, ints(9), ints(0), ints(1), ints(-2)), axis=1)
    x = net.Reshape(x, net.Concat(net.Mul(net.Shape(x, end=1), ints(2)), ints(-1), axis=0))
    ramp = net.Cast(net.Range(np.int64(0), np.int64(4), np.int64(1)), to=TensorProto.FLOAT)
    x = net.Add(net.Transpose(x, perm=[1, 0]), net.Det(net.Expand(ramp, ints(1, 4, 4, 4))))
    x = net.DequantizeLinear(
        net.QuantizeLinear(x, floats(1, 2, 3, 4), np.int8([0] * 4), axis=1), np.float32(2)
    )
    net.ArgMax(net.ReduceMean(net.Add(x, net.ConstantOfShape(ints(2, 1, 1))), axes=[0]), axis=1)
    yield net
    net = Net()
    x = net.Conv(net.input(noise(1, 16, 12, 12), [1, 16, 12, "w"]), noise(24, 16, 3, 3), pads=[1] * 4)
    y = net.Conv(net.Relu(net.Conv(x, noise(32, 24, 1, 1))), noise(32, 1, 3, 3), group=32, pads=[1] * 4)
    y = net.Mul(y, net.Sigmoid(net.Conv(net.ReduceMean(y, axes=[2, 3]), noise(32, 32, 1, 1))))
    x = net.Reshape(net.Concat(x, y, axis=1), ints(1, 2, 28, 12, -1))
    x = net.Reshape(net.Transpose(x, perm=[0, 2, 1, 3, 4]), ints(1, 56, 12, -1))
    x = net.Conv(net.Resize(x, None, floats(1, 1, 2, 2)), noise(8, 14, 1, 3), group=4, pads=[0, 1, 0, 1])
    x = net.DepthToSpace(net.Pad(x, ints(0, 1, 0, 0, 0, 3, 0, 0)), blocksize=2)
    net.MatMul(net.Transpose(x, perm=[0, 1, 3, 2]), net.PRelu(x, noise(3, 1, 1)))
    yield net


def _sampling_nets():
    """The first one's input is of ones, so its divisions give infinite and undefined coordinates."""
    net = Net(19)
    x = net.input(noise(1, 2, 4, 4))
    wild = net.Div(net.Mul(x, floats(0, 1e30, -1, 1)), net.Sub(x, floats(1, 0, 1, 2)))
    y = net.GridSample(x, net.Transpose(wild, perm=[0, 2, 3, 1]), padding_mode="reflection", align_corners=0)
    y = net.DeformConv(y, noise(2, 2, 1, 1), wild, strides=[1, 1], offset_group=1, group=1)
    regions = net.Reshape(wild, ints(8, 4))
    net.RoiAlign(y, regions, ints(0, 0, 1, -1, 0, 0, 0, 0), output_height=2, output_width=2, sampling_ratio=0)
    yield net
    net, window = Net(19), {"kernel_shape": [2, 1, 2], "strides": [2, 1, 2]}
    x = net.Conv(net.input(noise(1, 2, 4, 3, 4)), noise(2, 2, 3, 1, 1), pads=[1, 0, 0] * 2, dilations=[1] * 3)
    x = net.MaxUnpool(*net.MaxPool(x, outputs=2, **window), **window)
    x = net.ConvTranspose(x, noise(2, 1, 2, 1, 1), strides=[2, 1, 1], pads=[0] * 6)
    net.Resize(x, None, None, ints(1, 1, 8, 2, 5), mode="cubic", antialias=1)
    yield net
    net, pool = LiteNet(), [1, 2, 2, 2, 2, 0]
    pooled = net.custom("MaxPoolingWithArgmax2D", net.input(noise(1, 4, 4, 2)), words=pool, outputs=2)
    x = net.add("RESHAPE", net.custom("MaxUnpooling2D", *pooled, words=pool), np.int32([1, 2, 2, 4, 2]))
    net.add("CONV_3D", x, noise(2, 1, 1, 2, 3), options="Conv3D", strideD=1, strideH=1, strideW=1)
    yield net


def _lite_net():
    net, as_int8 = LiteNet(), {"dtype": np.int8, "grid": (0.1, 3)}
    window = {"strideH": 1, "strideW": 1}
    x = net.add(
        "SPACE_TO_BATCH_ND", net.input(noise(1, 8, 8, 3)), np.int32([2, 2]), np.int32([[2, 2], [2, 2]])
    )
    x = net.add(
        "DEPTHWISE_CONV_2D", x, noise(1, 3, 3, 3), noise(3), options="DepthwiseConv2D", padding=1, **window
    )
    x = net.add(
        "QUANTIZE", net.add("BATCH_TO_SPACE_ND", x, np.int32([2, 2]), np.zeros((2, 2), np.int32)), **as_int8
    )
    weight = net.constant(np.ones((4, 1, 1, 3), np.int8), ([0.1] * 4, [0] * 4))
    x = net.add("CONV_2D", x, weight, np.int32([1, 2, 3, 4]), options="Conv2D", **window, **as_int8)
    x = net.add(
        "AVERAGE_POOL_2D", net.add("DEQUANTIZE", x), options="Pool2D", filterHeight=2, filterWidth=3, **window
    )
    x = net.add("RESIZE_BILINEAR", x, np.int32([4, 4]), options="ResizeBilinear")
    x = net.add(
        "TRANSPOSE_CONV", np.int32([1, 4, 4, 2]), noise(2, 2, 2, 4), x, options="TransposeConv", **window
    )
    x = net.add("STRIDED_SLICE", x, *np.int32([[0, 1], [1, 3], [1, 1]]), options="StridedSlice")
    x = net.add(
        "RESHAPE", net.add("MIRROR_PAD", x, np.int32([[0, 0], [1, 1], [0, 0], [0, 0]])), np.int32([-1, 8])
    )
    net.add("MEAN", net.add("FULLY_CONNECTED", x, noise(2, 8), noise(2)), np.int32([0]), options="Reducer")
    return net


def _choosing_nets():
    net = Net()
    boxes, scores = net.input(noise(1, 40, 4)), net.Mul(net.input(noise(1, 2, 40)), noise(2, 40))
    kept = net.NonMaxSuppression(net.Mul(boxes, noise(40, 4)), scores, ints(9), floats(0.5), floats(0))
    best, _ = net.TopK(net.Gather(scores, net.Gather(kept, np.int64(2), axis=1), axis=2), ints(3), outputs=2)
    net.GatherND(best, net.Transpose(net.NonZero(net.Greater(best, floats(0.5))), perm=[1, 0]))
    yield net
    for is_regular in (False, True):
        options = {"num_classes": 3, "use_regular_nms": is_regular, "detections_per_class": 4}
        yield detection_net(noise(1, 20, 4), noise(1, 20, 4), abs(noise(20, 4)), **options)
    net = LiteNet()
    best, _ = net.add("TOPK_V2", net.input(noise(30)), np.array(20, np.int32), outputs=2)
    numbers = np.array(9, np.int32), np.array(0.5, np.float32), np.array(0, np.float32)
    kept, _ = net.add("NON_MAX_SUPPRESSION_V4", noise(20, 4), best, *numbers, outputs=2, dtype=np.int32)
    net.add("WHERE", kept, dtype=np.int64)
    yield net


def _message_slots(message):
    """A setter for each integer in a protobuf message."""
    for field, value in message.ListFields():
        if hasattr(value, "ListFields"):
            yield from _message_slots(value)
        elif isinstance(value, int):
            yield lambda number, name=field.name: setattr(message, name, number)
        elif field.name == "raw_data" and message.data_type == TensorProto.INT64:
            yield lambda number, rest=value[:-8]: setattr(message, "raw_data", rest + ints(number).tobytes())
            yield lambda number, rest=value[8:]: setattr(message, "raw_data", ints(number).tobytes() + rest)
        elif not isinstance(value, str | bytes | float):
            yield from _item_slots(value, _message_slots)


def _table_slots(table):
    """A setter for each integer in an unpacked flatbuffer."""
    for name, value in vars(table).items():
        if isinstance(value, int):
            yield lambda number, name=name: setattr(table, name, number)
        elif isinstance(value, np.ndarray) and len(value) <= 32 and len(value) % 4 == 0:
            setattr(table, name, value := value.copy())
            yield from _item_slots(value.view(np.int32), None)
        elif isinstance(value, list):
            yield from _item_slots(value, _table_slots)
        elif hasattr(value, "Pack"):
            yield from _table_slots(value)


def _item_slots(items, descend):
    for position, item in enumerate(items):
        if isinstance(item, int | np.integer):
            yield lambda number, position=position: items.__setitem__(position, number)
        elif not isinstance(item, str | bytes | float):
            yield from descend(item)


def mutant(net, rng):
    if isinstance(net, Net):
        model = net.model()
        slots, pack = list(_message_slots(model)), model.SerializeToString
    else:
        net = copy.deepcopy(net, {id(net.schema): net.schema})
        slots, pack = list(_table_slots(net.file)), net.model
    data = bytearray(pack())
    if rng.random() < 0.4:
        for _ in range(rng.choice([1, 1, 2, 8])):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
        return bytes(data)
    with contextlib.suppress(TypeError, ValueError, OverflowError):  # the number does not fit the field
        for slot in rng.sample(slots, rng.choice([1, 1, 2])):
            slot(rng.choice(_EDGES))
        data = pack()
    return bytes(data)


def _shape(info):
    return tuple(extent if isinstance(extent, int) else 2 for extent in info.shape or ())


def trace(data):
    source = read_model(data, "warn")
    nodes = {
        info.name: Input(info.name, _shape(info), computed_type(info.dtype))()
        for info in source.interface.inputs
    }
    for first in source.definition.program.body.parts[:1]:
        if isinstance(first, Call) and nodes.keys() >= set(first.inputs):
            source.definition.subgraphs[first.subgraph]([nodes[name] for name in first.inputs])


def run(data):
    try:
        with lanewise.load(data, threads=2, limits=_LIMITS) as model:
            if all(np.prod(_shape(info), dtype=float) < 1e6 for info in model.inputs):
                model.run({info.name: np.ones(_shape(info), info.dtype) for info in model.inputs})
    except lanewise.ModelError as error:
        assert "cannot be compiled" not in str(error), "a check is missing before planning"
        raise


def main(first, count, attempt):
    nets = [*_onnx_nets(), *_choosing_nets(), *_sampling_nets(), *sequence_nets(), _lite_net()]
    accepted = 0
    for net in nets:
        attempt(net.model().SerializeToString() if isinstance(net, Net) else net.model())
    resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
    warnings.filterwarnings("ignore", "these operators run slowly")
    for seed in range(first, first + count):
        print(seed, flush=True)
        signal.alarm(_SECONDS)
        with contextlib.suppress(lanewise.LanewiseError):
            attempt(mutant(nets[seed % len(nets)], random.Random(seed)))
            accepted += 1
    print(f"accepted {accepted} of {count}")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), run if "--run" in sys.argv else trace)
