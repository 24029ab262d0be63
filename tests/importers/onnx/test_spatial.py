"""Windows and resizing, with attributes drawn at random, against ONNX Runtime."""

import random

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.onnx_models import Net, filters, floats, ints, noise, runtime_session

SAME = ["SAME_UPPER", "SAME_LOWER"]


def draw(rng, low, high, count):
    return [rng.randint(low, high) for _ in range(count)]


def channels(rng):
    """(groups, inputs per group, outputs per group): dense, grouped, depthwise, or with a multiplier."""
    return rng.choice([(1, 3, 10), (1, 17, 5), (2, 3, 5), (11, 1, 1), (5, 1, 3)])


@pytest.mark.parametrize("seed", range(24))
def test_convolution(seed):
    rng, net = random.Random(seed), Net()
    rank, (groups, inputs, outputs) = rng.choice([1, 2, 2, 3]), channels(rng)
    padding = rng.choice(
        [{"pads": draw(rng, 0, 3, 2 * rank)}] * 3 + [{"auto_pad": m} for m in ["VALID", *SAME]]
    )
    dilations = draw(rng, 1, 1 if padding.get("auto_pad") in SAME else 3, rank)
    x = net.input(noise(rng.randint(1, 3), groups * inputs, *draw(rng, 10, 19, rank)))
    weight, bias = noise(groups * outputs, inputs, *draw(rng, 1, 4, rank)), noise(groups * outputs)
    bias = rng.choice([bias, None])
    net.Conv(x, weight, bias, group=groups, strides=draw(rng, 1, 3, rank), dilations=dilations, **padding)
    assert_matches_onnx_runtime(net, atol=1e-4)


@pytest.mark.parametrize("mode", SAME)
@pytest.mark.parametrize("stride", [1, 2])
def test_same_padding_spans_the_dilated_filter(mode, stride):
    """ONNX Runtime refuses this, so it gets the same filter with the holes written out."""
    x, weight = noise(1, 3, 9, 12), noise(4, 3, 2, 3)
    holey = np.zeros((4, 3, 4, 5), np.float32)
    holey[:, :, ::3, ::2] = weight
    dilated, plain = Net(), Net()
    dilated.Conv(dilated.input(x), weight, auto_pad=mode, strides=[stride] * 2, dilations=[3, 2])
    plain.Conv(plain.input(x), holey, auto_pad=mode, strides=[stride] * 2)
    assert_gives(dilated.model(), dilated.feeds, runtime_session(plain.model())(plain.feeds))


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolution(seed):
    rng, net = random.Random(seed), Net()
    rank, (groups, inputs, outputs) = rng.choice([1, 2, 2, 3]), channels(rng)
    extents, taps, strides = draw(rng, 4, 9, rank), draw(rng, 3, 4, rank), draw(rng, 1, 3, rank)
    attributes = [
        {"pads": draw(rng, 0, 2, 2 * rank), "dilations": draw(rng, 1, 2, rank)},
        {"pads": draw(rng, 0, 2, 2 * rank), "output_padding": [rng.randrange(s) for s in strides]},
        {"auto_pad": rng.choice(["VALID", *SAME])},
        {"output_shape": [n * stride for n, stride in zip(extents, strides, strict=True)]},
    ][seed % 4]
    x = net.input(noise(rng.randint(1, 2), groups * inputs, *extents))
    weight, bias = noise(groups * inputs, outputs, *taps), rng.choice([noise(groups * outputs), None])
    net.ConvTranspose(x, weight, bias, group=groups, strides=strides, **attributes)
    assert_matches_onnx_runtime(net, atol=1e-4)


@pytest.mark.parametrize("seed", range(32))
def test_pooling(seed):
    rng, net = random.Random(seed), Net(19)
    rank = rng.choice([1, 2, 2, 3])
    taps = draw(rng, 2, 4, rank)
    attributes = {"kernel_shape": taps, "strides": draw(rng, 1, 2, rank), "auto_pad": rng.choice(SAME)}
    if seed % 8 > 1:
        pads = [rng.randrange(size) for size in taps * 2]
        attributes = {"kernel_shape": taps, "strides": draw(rng, 1, 3, rank), "pads": pads}
        attributes["ceil_mode"] = rng.randint(0, 1)
    x = net.input(noise(2, rng.choice([3, 9]), *draw(rng, 7, 12, rank)) - 2)
    if seed % 2:
        net.MaxPool(x, **attributes)
    else:
        net.AveragePool(x, count_include_pad=rng.randint(0, 1), **attributes)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("fill", [0, -1, -np.inf])
@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_cells_from_a_pad_node_take_part_in_a_pool(pool, fill):
    net = Net()
    padded = net.Pad(net.input(noise(1, 5, 6, 7) - 4), ints(0, 0, 1, 0, 0, 0, 2, 1), np.float32(fill))
    net.add(pool, padded, kernel_shape=[3, 3], strides=[2, 1], pads=[0, 1, 0, 0])
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(coordinates):
    net = Net(19)
    x = net.input(noise(2, 3, 7, 10))
    modes = [{"nearest_mode": m} for m in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
    targets = [
        [floats(1, 1, 2, 3)],
        [floats(1, 1, 0.61, 1.73)],
        [None, ints(2, 3, 1, 23)],
        [None, ints(2, 3, 14, 5)],
    ]
    outputs = [
        net.Resize(x, None, *target, coordinate_transformation_mode=coordinates, **mode)
        for mode in [*modes, {"mode": "linear"}]
        for target in targets
    ]
    assert_matches_onnx_runtime(net, *outputs)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("shape", "scales"),
    [
        ((1, 4, 5, 3), (1, 2, 3, 1)),
        ((4, 5), (2, 0.5)),
        ((2, 3, 7), (1, 1, 2)),
        ((1, 2, 3, 4, 5), (1, 1, 2, 2, 2)),
    ],
)
def test_resize_along_other_axes(shape, scales, mode):
    net = Net()
    net.Resize(net.input(noise(*shape)), None, floats(*scales), mode=mode)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_older_opsets(mode):
    for opset, kind, inputs, attributes in [
        (7, "Upsample", [], {"scales": [1.0, 1.0, 2.0, 2.5]}),
        (9, "Upsample", [floats(1, 1, 3, 1.5)], {}),
        (10, "Resize", [floats(1, 1, 0.6, 0.4)], {}),
        (10, "Resize", [floats(1, 1, 0.6, 2.5)], {}),
        (11, "Resize", [floats(), floats(), ints(1, 3, 9, 4)], {}),
    ]:
        net = Net(opset)
        net.add(kind, net.input(noise(1, 3, 7, 10)), *inputs, mode=mode, **attributes)
        assert_matches_onnx_runtime(net)


@pytest.mark.parametrize(
    ("rounding", "extent", "size"), [("round_prefer_ceil", 20, 6), ("round_prefer_floor", 14, 19)]
)
def test_a_tie_that_float32_misses_is_still_a_tie(rounding, extent, size):
    net = Net()
    net.Resize(net.input(noise(1, 1, 1, extent)), None, None, ints(1, 1, 1, size), nearest_mode=rounding)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 1, 1]])
@pytest.mark.parametrize(
    ("kind", "options"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
def test_a_pool_may_overhang_its_input_by_less_than_a_stride(opset, pads, kind, options):
    net = Net(opset)
    x = net.input(noise(1, 3, 2, 7), [1, 3, "height", 7])
    net.add(kind, x, kernel_shape=[5, 2], strides=[4, 2], pads=pads, **options)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("frames", [1, 2, 5])
def test_a_block_of_a_video_network(frames):
    """With few frames, some planes of a filter meet only padding."""
    net = Net()
    x = net.Relu(net.Conv(net.input(noise(1, 3, frames, 9, 9)), filters(16, 3, 3, 3, 3), pads=[1] * 6))
    y = net.Conv(x, filters(16, 1, 3, 3, 3), noise(16), pads=[1] * 6, group=16)
    x = net.Conv(net.Add(x, y), filters(5, 16, 3, 1, 1), pads=[1, 0, 0] * 2, strides=[2] * 3)
    net.GlobalAveragePool(net.ConvTranspose(x, filters(5, 4, 2, 2, 2), noise(4), strides=[2] * 3))
    assert_matches_onnx_runtime(net, x, *net.nodes[-1].input, *net.nodes[-1].output)


@pytest.mark.parametrize("exclude", [0, 1])
@pytest.mark.parametrize(("mode", "antialias"), [("cubic", 0), ("cubic", 1), ("linear", 1)])
def test_filtered_resize(mode, antialias, exclude):
    net = Net(19)
    x, options = net.input(noise(2, 3, 21, 30)), {"mode": mode, "antialias": antialias, "cubic_coeff_a": -0.5}
    outputs = [
        net.Resize(x, None, *target, coordinate_transformation_mode=way, exclude_outside=exclude, **options)
        for way, target in [
            ("half_pixel", [floats(1, 1, 0.31, 1.73)]),
            ("pytorch_half_pixel", [None, ints(2, 3, 1, 7)]),
            ("align_corners", [None, ints(2, 3, 40, 11)]),
            ("asymmetric", [None, ints(2, 3, 21, 4)]),
        ]
    ]
    assert_matches_onnx_runtime(net, *outputs, atol=3e-5)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("mode", "antialias"), [("linear", 0), ("cubic", 1), ("linear", 1)])
def test_resizing_uint8_frames_of_any_size(mode, antialias, channels_last):
    """Only a result that lies within rounding of a whole code, or of a tie, may differ."""
    order, net = [0, 2, 3, 1] if channels_last else [0, 1, 2, 3], Net(19)
    x = net.input(np.zeros(1, np.uint8), [[1, 3, "h", "w"][axis] for axis in order])
    net.Resize(x, None, None, ints(1, 3, 23, 31)[order], mode=mode, antialias=antialias)
    oracle, model = runtime_session(net.model()), lanewise.load(net.model(), fallback="error")
    for size in [(90, 120), (97, 111), (17, 50)]:
        frame = np.random.default_rng(0).integers(256, size=(1, 3, *size), dtype=np.uint8)
        feeds = {x: frame.transpose(order).copy()}
        (found,), (expected,) = model.run(feeds).values(), oracle(feeds).values()
        errors = abs(found.astype(int) - expected)
        assert found.dtype == np.uint8 and errors.max() <= 1 and errors.mean() < 0.01


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (1, {"dilations": [2], "pads": [2, 1]}),
        (2, {"pads": [0, 1, 2, 0], "storage_order": 1}),
        (2, {"pads": [1] * 4, "strides": [2, 3], "ceil_mode": 1}),
        (3, {"auto_pad": "SAME_LOWER", "strides": [2] * 3}),
    ],
)
def test_max_pool_with_indices(rank, options):
    """Whole numbers make ties, which the first cell wins."""
    net = Net()
    x = net.input(noise(2, 3, *[6, 5, 4][:rank]).round() - 2, ["n", 3, *"dhw"[:rank]])
    net.MaxPool(x, kernel_shape=[3, 2, 2][:rank], outputs=2, **options)
    assert_matches_onnx_runtime(net)


def test_unpooling():
    net, window = Net(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = net.Conv(net.input(noise(2, 3, 8, 10)), filters(20, 3, 1, 1))
    peaks, indices = net.MaxPool(x, outputs=2, **window)
    plain = net.MaxUnpool(net.Neg(peaks), indices, **window)
    assert_matches_onnx_runtime(net, plain, net.MaxUnpool(peaks, indices, net.Shape(x), **window))


@pytest.mark.parametrize("index", [-1, 4, 2**40])
def test_unpooling_checks_its_indices(index):
    net = Net()
    net.MaxUnpool(
        net.input(noise(1, 1, 2)), net.input(ints(0, index)[None, None]), kernel_shape=[2], strides=[2]
    )
    with pytest.raises(lanewise.InputError, match=f"MaxUnpool 'n0': index {index} is out of range"):
        lanewise.load(net.model()).run(net.feeds)


@pytest.mark.parametrize(("rounding", "scales"), [("ceil", (1.25, 1.2)), ("floor", (0.8, 1.5))])
def test_symmetric_coordinates_break_ties_as_onnx_runtime_does(rounding, scales):
    net, options = Net(19), {"coordinate_transformation_mode": "half_pixel_symmetric"}
    images = [net.input(noise(1, 1, *size)) for size in ((9, 5), (8, 11))]
    outputs = [net.Resize(x, None, floats(1, 1, *scales), nearest_mode=rounding, **options) for x in images]
    assert_matches_onnx_runtime(net, *outputs)
