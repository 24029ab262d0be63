"""Each TFLite operator against LiteRT."""

import random

import numpy as np
import pytest

import lanewise
from lanewise.graph.node import Input, topological_order
from lanewise.graph.operators.spatial import Conv
from lanewise.importers import read_model
from tests.importers.agreement import assert_matches_litert, assert_same
from tests.support.graphs import only_subgraph
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, litert_session

IMAGE = noise(2, 4, 6, 8)


def ints(*values):
    return np.array(values, np.int32)


def case(kind, *inputs, x=IMAGE, **fields):
    return pytest.param(kind, x, inputs, fields, id=kind)


def strided(starts, stops, steps, **masks):
    return case("STRIDED_SLICE", ints(*starts), ints(*stops), ints(*steps), options="StridedSlice", **masks)


@pytest.mark.parametrize(
    ("kind", "x", "inputs", "fields"),
    [
        *map(case, ["ABS", "CEIL", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "ROUND", "SIGN"]),
        *map(
            case,
            ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SQUARE", "TANH", "LOG_SOFTMAX", "ZEROS_LIKE"],
        ),
        *[case(kind, x=abs(IMAGE)) for kind in ("LOG", "RSQRT", "SQRT")],
        *[
            case(kind, noise(8))
            for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")
        ],
        *[case("ADD", noise(6, 1), options="Add", fusedActivationFunction=code) for code in range(4)],
        *[case(kind.upper(), noise(8), options=kind) for kind in ("Sub", "Mul", "Div")],
        *[
            case(kind, np.float32([0]), x=IMAGE.round(), dtype=bool)
            for kind in ("EQUAL", "NOT_EQUAL", "LESS")
        ],
        *[case(kind, np.float32([0]), x=IMAGE.round(), dtype=bool) for kind in ("GREATER", "GREATER_EQUAL")],
        case("LOGICAL_OR", noise(8) > 0, x=IMAGE > 0, dtype=bool),
        case("LOGICAL_NOT", x=IMAGE > 0, dtype=bool),
        case("SELECT", IMAGE, -IMAGE, x=np.array([True, False])),
        case("SELECT_V2", IMAGE, noise(8), x=noise(8) > 0),
        case("ADD_N", IMAGE, IMAGE),
        case("POW", np.float32([1.5]), x=abs(IMAGE)),
        case("PRELU", noise(1, 1, 8)),
        case("LEAKY_RELU", options="LeakyRelu", alpha=0.3),
        *[case("GELU", options="Gelu", approximate=flag) for flag in (False, True)],
        case("SOFTMAX", options="Softmax", beta=0.5),
        case("L2_NORMALIZATION", options="L2Norm"),
        case("CAST", x=IMAGE * 9, dtype=np.int32),
        *[case(kind, ints(1, -2, 2), options="Reducer") for kind in ("MEAN", "SUM", "REDUCE_MAX")],
        *[case(kind, ints(3), options="Reducer", keepDims=True) for kind in ("REDUCE_MIN", "REDUCE_PROD")],
        case("ARG_MAX", ints(-1), options="ArgMax", outputType=2, dtype=np.int32),
        case("ARG_MIN", ints(1), options="ArgMin", outputType=4, dtype=np.int64),
        case("FULLY_CONNECTED", noise(5, 48), noise(5), options="FullyConnected", fusedActivationFunction=1),
        case("FULLY_CONNECTED", noise(5, 8), None, options="FullyConnected", keepNumDims=True),
        case("BATCH_MATMUL", noise(4, 3, 6), options="BatchMatMul", adjX=True, adjY=True),
        case("RESHAPE", ints(-1, 12)),
        case("RESHAPE", options="Reshape", newShape=[4, -1, 2]),
        case("SQUEEZE", options="Squeeze", squeezeDims=[-2], x=noise(1, 3, 1, 2)),
        case("EXPAND_DIMS", ints(-1)),
        case("TRANSPOSE", ints(2, 0, 3, 1)),
        case("CONCATENATION", noise(2, 4, 6, 3), options="Concatenation", axis=-1),
        case("PACK", -IMAGE, options="Pack", valuesCount=2, axis=2),
        case("UNPACK", options="Unpack", num=4, axis=1, outputs=4),
        case("SPLIT_V", ints(2, -1, 1), ints(-1), options="SplitV", numSplits=3, outputs=3),
        case("SLICE", ints(0, 1, 2, 0), ints(2, -1, 3, -1)),
        strided((0, -1, 5, 1), (2, 0, -9, 99), (1, -1, -2, 3)),
        strided((1, 2, -1), (0, 3, 0), (1, -1, 1), beginMask=2, endMask=3, shrinkAxisMask=4),
        strided((0, 0, 0, 1), (1, 0, 0, 4), (1, 1, 1, 2), ellipsisMask=2, newAxisMask=4),
        case("REVERSE_V2", ints(2)),
        case("GATHER", ints(5, 0, 0, 2).reshape(2, 2), options="Gather", axis=2),
        case("TILE", ints(1, 2, 1, 2)),
        case("BROADCAST_TO", ints(3, 4, 5), x=noise(4, 1)),
        case("PAD", ints([0, 0], [1, 2], [0, 1], [0, 3])),
        case("PADV2", ints([0, 0], [1, 2], [0, 1], [0, 0]), np.float32([-3])),
        *[
            case("MIRROR_PAD", ints([0, 0], [1, 2], [3, 1], [0, 0]), options="MirrorPad", mode=m)
            for m in (0, 1)
        ],
        case("SPACE_TO_DEPTH", options="SpaceToDepth", blockSize=2),
        case("DEPTH_TO_SPACE", options="DepthToSpace", blockSize=2),
        case("SPACE_TO_BATCH_ND", ints(3, 2), ints([1, 1], [0, 2])),
        case("SPACE_TO_BATCH_ND", ints(2), ints([1, 0]), x=noise(2, 5, 3)),
        case("BATCH_TO_SPACE_ND", ints(3, 2), ints([1, 2], [0, 1]), x=noise(12, 2, 3, 5)),
        case("SHAPE", options="Shape", outType=2, dtype=np.int32),
        case("RANK", dtype=np.int32),
        *[
            case(kind, ints(*size), options=options, alignCorners=corners, halfPixelCenters=centres)
            for kind, options in [
                ("RESIZE_BILINEAR", "ResizeBilinear"),
                ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
            ]
            for corners, centres in [(False, False), (True, False), (False, True)]
            for size in [(7, 15), (1, 4)]
        ],
    ],
)
def test_operator(kind, x, inputs, fields):
    net = LiteNet()
    net.add(kind, net.input(x), *inputs, **fields)
    assert_matches_litert(net)


def test_operators_whose_data_is_not_first():
    net = LiteNet()
    halves = net.add("SPLIT", ints(-1), net.input(IMAGE), options="Split", numSplits=2, outputs=2)
    filled = net.add("FILL", ints(2, 3), net.input(np.array(1.5, np.float32)))
    counted = net.add("RANGE", *[np.array(n, np.int32) for n in (9, -2, -3)], dtype=np.int32)
    assert_matches_litert(net, *halves, filled, counted)


@pytest.mark.parametrize(
    "numbers", [(0, 1, 0.01), (-1, 1, 0.02), (0.1, 1.1, 0.2), (0.3, 0.9, 0.3), (1, 0, -0.04)]
)
def test_a_range_of_floats_is_counted_in_float32(numbers):
    net = LiteNet()
    steps = net.add("RANGE", *[np.array(number, np.float32) for number in numbers])
    net.add("ADD", steps, net.input(noise(1)), options="Add")
    assert_matches_litert(net)


def test_so_is_one_that_follows_an_open_size():
    net, one = LiteNet(), np.array(1, np.float32)
    shape = net.add("SHAPE", net.input(noise(4), dynamic=[0]), options="Shape", outType=2, dtype=np.int32)
    length = net.add(
        "CAST", net.add("GATHER", shape, np.array(0, np.int32), options="Gather", dtype=np.int32)
    )
    data = net.model(net.add("RANGE", np.zeros_like(one), one, net.add("DIV", one, length, options="Div")))
    model = lanewise.load(data, fallback="error")
    for feeds in [{"t0": noise(size)} for size in range(20, 110)]:
        assert_same(model.run(feeds), litert_session(data)(feeds))


@pytest.mark.parametrize("seed", range(24))
def test_windows(seed):
    rng, net = random.Random(seed), LiteNet()
    x, taps = net.input(noise(2, 11, 14, 6)), (rng.randint(1, 4), rng.randint(1, 4))
    fields = {"padding": rng.randint(0, 1), "strideH": rng.randint(1, 3), "strideW": rng.randint(1, 3)}
    fields["fusedActivationFunction"] = rng.randint(0, 3)
    dilations = {"dilationHFactor": rng.randint(1, 3), "dilationWFactor": rng.randint(1, 2)}
    if seed % 4 == 0:
        net.add(
            "CONV_2D",
            x,
            noise(10, *taps, rng.choice([6, 3])),
            noise(10),
            options="Conv2D",
            **fields,
            **dilations,
        )
    elif seed % 4 == 1:
        fields["depthMultiplier"] = times = rng.choice([1, 3])
        weights = noise(1, *taps, 6 * times), noise(6 * times)
        net.add("DEPTHWISE_CONV_2D", x, *weights, options="DepthwiseConv2D", **fields, **dilations)
    elif seed % 4 == 2:
        kind = ["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"][seed // 4 % 3]
        net.add(kind, x, options="Pool2D", filterHeight=taps[0], filterWidth=taps[1], **fields)
    else:
        axes = zip((11, 14), (fields["strideH"], fields["strideW"]), taps, strict=True)
        size = [
            (n - 1) * s + (k + rng.randrange(s) if fields["padding"] else 1 + rng.randrange(s))
            for n, s, k in axes
        ]
        net.add(
            "TRANSPOSE_CONV",
            ints(2, *size, 5),
            noise(5, *taps, 6),
            x,
            noise(5),
            options="TransposeConv",
            **fields,
        )
    assert_matches_litert(net, atol=1e-4)


@pytest.mark.parametrize(
    ("padding", "stride", "crops", "folds"),
    [
        (1, 1, [[0, 1], [0, 0]], True),
        (0, 1, [[2, 3], [0, 1]], True),
        (1, 1, [[4, 0], [0, 5]], True),
        (1, 2, [[0, 0], [0, 0]], False),
    ],
)
def test_a_convolution_between_space_and_batch_becomes_dilated(padding, stride, crops, folds):
    net, x = LiteNet(), noise(2, 9, 12, 3)
    phases = net.add("SPACE_TO_BATCH_ND", net.input(x), ints(2, 3), ints([2, 3], [3, 3]))
    fields = {"options": "Conv2D", "padding": padding, "strideH": stride, "strideW": stride}
    convolved = net.add("CONV_2D", phases, noise(4, 3, 3, 3), noise(4), **fields)
    net.add("BATCH_TO_SPACE_ND", convolved, ints(2, 3), ints(*crops))
    assert_matches_litert(net)
    trace = only_subgraph(net.model())
    (conv,) = [n.op for n in topological_order(trace([Input("x", x.shape)()])) if type(n.op) is Conv]
    assert (conv.window.rows.dilation, conv.window.columns.dilation) == ((2, 3) if folds else (1, 1))


def test_quantised_chain():
    net, rng = LiteNet(), np.random.default_rng(0)
    scales = np.float32([0.01, 0.02, 0.005, 0.01])
    x = net.input(rng.integers(0, 256, (1, 6, 7, 3), np.uint8), grid=(0.02, 131))
    x = net.add("QUANTIZE", x, dtype=np.int8, grid=(0.02, 3))
    weight = net.constant(rng.integers(-127, 128, (4, 3, 3, 3), np.int8), (scales, [0] * 4))
    bias = net.constant(ints(500, -500, 0, 9000), (scales * 0.02, [0] * 4))
    result = {"dtype": np.int8, "grid": (0.1, -9)}
    x = net.add("CONV_2D", x, weight, bias, options="Conv2D", strideH=1, strideW=1, **result)
    padded = net.add("PAD", x, ints([0, 0], [1, 1], [0, 2], [0, 0]), **result)
    assert_matches_litert(net, padded, net.add("CAST", padded), step=1)
    assert_matches_litert(net, net.add("DEQUANTIZE", padded), step=0.1)
    (given,) = read_model(net.model(), "error").interface.inputs
    assert (given.dtype, given.scale, given.zero_point) == (np.uint8, np.float32(0.02), 131)


def test_block_sparse_weights():
    net = LiteNet()
    schema, weight = net.schema, net.constant(noise(3, 1, 4))
    tensor = net.graph.tensors[weight]
    tensor.shape, tensor.sparsity = [3, 8], schema.SparsityParametersT()
    tensor.sparsity.traversalOrder, tensor.sparsity.blockMap = [0, 1, 2], [1]
    rows, blocks, cells = tensor.sparsity.dimMetadata = [schema.DimensionMetadataT() for _ in range(3)]
    rows.denseSize, cells.denseSize, blocks.format = 3, 4, schema.DimensionType.SPARSE_CSR
    blocks.arraySegmentsType, blocks.arraySegments = 1, schema.Int32VectorT()
    blocks.arrayIndicesType, blocks.arrayIndices = 3, schema.Uint8VectorT()
    blocks.arraySegments.values, blocks.arrayIndices.values = [0, 1, 1, 3], [1, 0, 1]
    net.add("ADD", net.input(noise(3, 8)), net.add("DENSIFY", weight), options="Add")
    assert_matches_litert(net)


def test_four_bit_weights():
    net = LiteNet()
    weight = net.constant(np.uint8([0x8F, 0x17, 0x20]), grid=(0.5, 0))
    net.graph.tensors[weight].shape, net.graph.tensors[weight].type = [2, 3], net.schema.TensorType.INT4
    net.add("ADD", net.input(noise(2, 3)), net.add("DEQUANTIZE", weight), options="Add")
    assert_matches_litert(net)


@pytest.mark.parametrize("omitted", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_may_hold_the_operator(omitted):
    net = LiteNet()
    net.add("MUL", net.input(noise(2, 3)), noise(3), options="Mul")
    setattr(net.file.operatorCodes[0], omitted, 0)
    assert_matches_litert(net)
