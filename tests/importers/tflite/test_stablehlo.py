"""StableHLO's windows, pads, gathers and scatters, against LiteRT."""

import random

import numpy as np
import pytest

import lanewise
from lanewise import ModelError, UnsupportedError
from tests.importers.agreement import assert_gives, assert_matches_litert, assert_same
from tests.support.meaning import computing_operators
from tests.support.onnx_models import ints, noise
from tests.support.stablehlo import drawn_padding, drawn_slices, drawn_window
from tests.support.tflite_models import LiteNet, litert_session
from tests.test_field import case

F = np.float32
SEEDS = [0, *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6)]]
TYPES = ("float32", "float32", "float32", "int32", "int64", "int8", "bool")
ARITHMETIC = ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")


def values(rng, shape, dtype):
    x = np.asarray(noise(*shape, seed=rng.randrange(1000)))
    return np.asarray({"float32": x, "bool": x > 0}.get(dtype, (x * 2).astype(int)), dtype)


def some_shape(rng):
    return [rng.choice((1, 2, 5, 6)) for _ in range(rng.randint(1, 5))]


def body(net, kind, dtype=F, **options):
    """The number of a subgraph that applies this operator. With None, it gives its second argument."""
    inner = net.subgraph()
    old, new = [inner.input(np.zeros((), dtype)) for _ in range(2)]
    inner.returns(inner.add(kind, old, new, dtype=dtype, **options) if kind else new)
    return inner.index


def reduce_window(net, x, initial, kind, taps, **fields):
    ones = [1] * len(taps)
    usual = {
        "windowStrides": ones,
        "baseDilations": ones,
        "windowDilations": ones,
        "padding": [0, 0] * len(taps),
    }
    dtype = fields.pop("dtype", F)
    fields = usual | {"windowDimensions": taps, "bodySubgraphIndex": body(net, kind, dtype)} | fields
    return net.add(
        "STABLEHLO_REDUCE_WINDOW", x, initial, options="StablehloReduceWindow", dtype=dtype, **fields
    )


def pad(net, x, fill, **fields):
    return net.add("STABLEHLO_PAD", x, fill, options="StablehloPad", **fields)


def scatter(net, x, indices, updates, kind, dtype=F, **fields):
    fields = {"updateComputationSubgraphIndex": body(net, kind, dtype)} | fields
    return net.add(
        "STABLEHLO_SCATTER", x, indices, updates, options="StablehloScatter", dtype=dtype, **fields
    )


def given(rng, net, array):
    return net.input(array) if rng.random() < 0.5 else array


@pytest.mark.parametrize("seed", SEEDS)
def test_windows(seed):
    rng, net, outputs = random.Random(seed), LiteNet(), []
    for dtype in TYPES * 2:
        shape = some_shape(rng)
        kinds = ("LOGICAL_AND", "LOGICAL_OR") if dtype == "bool" else (*ARITHMETIC, "ADD", "MAXIMUM")
        kind, fields = rng.choice(kinds), drawn_window(rng, shape)
        initial = values(rng, (), dtype)
        if dtype == "float32" and rng.random() < 0.6:
            neutral = {"ADD": 0, "MULTIPLY": 1, "MAXIMUM": -np.inf, "MINIMUM": np.inf}
            initial = np.array(neutral[kind.removeprefix("STABLEHLO_")], F)
        x, taps = net.input(values(rng, shape, dtype)), fields.pop("windowDimensions")
        outputs.append(reduce_window(net, x, given(rng, net, initial), kind, taps, dtype=dtype, **fields))
    assert_matches_litert(net, *outputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_pads(seed):
    rng, net, outputs = random.Random(seed), LiteNet(), []
    for dtype in TYPES:
        shape = some_shape(rng)
        x, fill = net.input(values(rng, shape, dtype)), given(rng, net, values(rng, (), dtype))
        outputs.append(pad(net, x, fill, dtype=dtype, **drawn_padding(rng, shape)))
    assert_matches_litert(net, *outputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_scatters_and_gathers_with_indices_out_of_range(seed):
    rng, net, outputs = random.Random(seed), LiteNet(), []
    for dtype in TYPES:
        shape = some_shape(rng)
        slices, x = drawn_slices(rng, shape), net.input(values(rng, shape, dtype))
        indices = given(rng, net, slices.indices.astype(rng.choice(["int32", "int64"])))
        updates, kind = net.input(values(rng, slices.shape, dtype)), rng.choice((None, None, *ARITHMETIC))
        outputs.append(scatter(net, x, indices, updates, kind, dtype, **slices.scatter_fields))
        outputs.append(
            net.add(
                "STABLEHLO_GATHER", x, indices, options="StablehloGather", dtype=dtype, **slices.gather_fields
            )
        )
        net.graph.tensors[outputs[-1]].shape = slices.shape  # LiteRT takes the rank from the file
    assert_matches_litert(net, *outputs)


def test_a_scatter_with_empty_index_vectors_starts_at_the_corner():
    net, x, updates = LiteNet(), noise(3, 4), noise(2, 3)
    fields = {"updateWindowDims": [0, 1], "indexVectorDim": 0}
    y = scatter(net, net.input(x), np.zeros(0, np.int32), net.input(updates), "ADD", **fields)
    assert_gives(net.model(y), net.feeds, {f"t{y}": x + np.pad(updates, (0, 1))})


def test_index_vectors_of_one_need_no_axis():
    """LiteRT crashes on this form."""
    net, x = LiteNet(), noise(3, 4)
    fields = {"offsetDims": [0], "collapsedSliceDims": [1], "startIndexMap": [1], "sliceSizes": [3, 1]}
    indices = net.input(ints(2, 9, -1))
    y = net.add(
        "STABLEHLO_GATHER", net.input(x), indices, options="StablehloGather", indexVectorDim=1, **fields
    )
    assert_gives(net.model(y), net.feeds, {f"t{y}": x[:, [2, 3, 0]]})


def test_wide_integers_stay_exact():
    net, big = LiteNet(), 2**62 + 1
    x = net.input(ints(big, -big, 3))
    padded = pad(
        net,
        x,
        np.array(big - 2),
        dtype=np.int64,
        edgePaddingLow=[1],
        edgePaddingHigh=[0],
        interiorPadding=[1],
    )
    least = np.array(np.iinfo(np.int64).min)
    largest = reduce_window(net, x, least, "MAXIMUM", [2], dtype=np.int64, padding=[2, 0])
    fields = {"insertedWindowDims": [0], "scatterDimsToOperandDims": [0], "indexVectorDim": 1}
    indices = net.input(ints(2**32, 1, -(2**63))[:, None])
    changed = scatter(net, x, indices, x, "STABLEHLO_ADD", np.int64, updateWindowDims=[], **fields)
    model = net.model(padded, largest, changed)
    np.testing.assert_equal(lanewise.load(model).run(net.feeds), litert_session(model)(net.feeds))


def test_the_operators_of_bodies_and_tflites_own_forms():
    net = LiteNet()
    x, other, initial = net.input(noise(5, 6)), net.input(noise(5, 6, seed=1)), np.array(0.5, F)
    outputs = [net.add(kind, x, other) for kind in ARITHMETIC]
    outputs.append(net.add("DILATE", x, np.int32([2, 3]), initial))
    for function in range(1, 5):
        lists = ints(2, 3), ints(2, 1), ints(1, 2)
        outputs.append(
            net.add("REDUCE_WINDOW", x, initial, *lists, options="ReduceWindow", reduceFunction=function)
        )
    assert_matches_litert(net, *outputs)


@pytest.mark.parametrize(("kind", "initial"), [("ADD", 0), ("MAXIMUM", -np.inf)])
@pytest.mark.parametrize("taps", [[1, 3, 3, 1], [1, 1, 3, 3], [1, 3, 1]])
def test_a_pool_is_one_pooling_kernel(kind, initial, taps):
    net, padding = LiteNet(), [size // 2 for size in taps for _ in range(2)]
    y = reduce_window(
        net, net.input(noise(*[6] * len(taps))), np.array(initial, F), kind, taps, padding=padding
    )
    assert computing_operators(net.model(y), net.feeds) == "Pool"


def test_open_extents_which_may_be_empty_or_shorter_than_the_window():
    net, zero = LiteNet(), np.array(0, F)
    x = net.input(noise(6, 4), dynamic=[0])
    spaced = pad(
        net, x, np.array(2, F), edgePaddingLow=[1, 0], edgePaddingHigh=[0, 0], interiorPadding=[2, 0]
    )
    sums = reduce_window(net, x, zero, "ADD", [3, 1], padding=[1, 0, 0, 0])
    products = reduce_window(net, x, zero + 1, "MUL", [3, 1])
    model = lanewise.load(net.model(spaced, sums, products), fallback="error")
    for length in (6, 7, 2, 1, 0):
        rows, wide = noise(length, 4), np.full((max(3 * length - 1, 1), 4), 2, F)
        wide[1::3], longer = rows, np.pad(rows, [(1, 0), (0, 0)])
        expected = wide, longer[:-2] + longer[1:-1] + longer[2:], rows[:-2] * rows[1:-1] * rows[2:]
        names = [f"t{y}" for y in (spaced, sums, products)]
        assert_same(model.run({"t0": rows}), dict(zip(names, expected, strict=True)))


@pytest.mark.parametrize("name", ["avgpool_pad", "setitem", "scatter"])
def test_what_litert_torch_writes(shared, name):
    path = shared / "field/more" / f"litert_torch_{name}.lite"
    assert_gives(path, *case(path))


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("SUB", F, {}),
        ("ADD", F, {"options": "Add", "fusedActivationFunction": 1}),
        ("STABLEHLO_OR", np.int32, {}),
        (None, F, {}),
    ],
)
def test_unusual_bodies_are_refused(kind, dtype, options):
    net = LiteNet()
    x, index = net.input(np.ones(4, dtype)), body(net, kind, dtype, **options)
    y = reduce_window(net, x, np.zeros((), dtype), "ADD", [2], dtype=dtype, bodySubgraphIndex=index)
    with pytest.raises(UnsupportedError, match="STABLEHLO_REDUCE_WINDOW with an unusual body"):
        lanewise.load(net.model(y))


def test_quantised_sums_are_refused():
    net = LiteNet()
    y = reduce_window(net, net.input(np.ones(4, np.int8), (0.1, 3)), np.zeros((), np.int8), "ADD", [2])
    with pytest.raises(UnsupportedError, match="with quantised tensors"):
        lanewise.load(net.model(y))


def bad_window(**fields):
    return lambda net, x: reduce_window(net, x, np.zeros((), F), "ADD", [2, 2], **fields)


def bad_pad(fill=(), **fields):
    return lambda net, x: pad(net, x, np.zeros(fill, F), **fields)


def bad_scatter(updates=(2, 4), **fields):
    usual = {"updateWindowDims": [1], "insertedWindowDims": [0], "scatterDimsToOperandDims": [0]}
    fields = usual | {"indexVectorDim": 1} | fields
    return lambda net, x: scatter(net, x, net.input(ints(0, 1)), noise(*updates), None, **fields)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (bad_window(windowStrides=[1, 0]), "must be positive"),
        (bad_window(windowStrides=[2**62, 1]), "a stride or dilation is"),
        (bad_window(windowStrides=[1]), "WindowStrides has 1 entries"),
        (bad_window(baseDilations=[0, 1]), "with gaps of"),
        (bad_window(baseDilations=[2**60, 1]), "too large"),
        (bad_window(padding=[2**40, 0, 0, 0]), "too large"),
        (bad_window(bodySubgraphIndex=0), "calls itself"),
        (bad_window(bodySubgraphIndex=9), "no subgraph 9"),
        (bad_pad(edgePaddingLow=[-9, 0]), "not on axis 0"),
        (bad_pad(edgePaddingLow=[2**50, 0], edgePaddingHigh=[-(2**50), 0]), "too large"),
        (bad_pad(fill=(2,)), "expected one value"),
        (bad_scatter(indexVectorDim=2), "no index vectors on axis 2"),
        (bad_scatter(insertedWindowDims=[2]), "dimension numbers"),
        (bad_scatter(scatterDimsToOperandDims=[0, 1]), "dimension numbers"),
        (bad_scatter(updates=(3, 4)), "do not fit indices"),
        (bad_scatter(updates=(2, 5)), "do not fit data"),
    ],
)
def test_bad_options(build, message):
    net = LiteNet()
    y = build(net, net.input(noise(3, 4)))
    with pytest.raises(ModelError, match=f"STABLEHLO_.*{message}"):
        lanewise.load(net.model(y))
