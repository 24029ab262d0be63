"""Integer arithmetic and indices whose values arrive at run time."""

import numpy as np
import pytest
from onnx import TensorProto

import lanewise
from lanewise.api.loading import LoadedModel
from tests.exporting.machines import build, launcher, run_sample
from tests.support.onnx_models import Net, floats, ints, noise, runtime_session
from tests.support.tflite_models import LiteNet, litert_session

DATA = noise(5, 7, 3)


def assert_equal(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True, err_msg=name)


def arithmetic(dtype):
    """A model and its feeds, with values that float32, and for int64 even float64, cannot hold."""
    random, net, half = np.random.default_rng(0), Net(), np.iinfo(dtype).max // 64
    a = net.input(random.integers(-half, half, (3, 19), dtype))
    b = net.input((random.integers(1, 50, (3, 19)) * random.choice([-1, 1], (3, 19))).astype(dtype))
    outputs = [net.add(kind, a, b) for kind in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Less")]
    outputs += [net.CumSum(a, ints(1), exclusive=flag, reverse=flag) for flag in (0, 1)]
    outputs += [net.Equal(net.Add(a, dtype(1)), a), net.Abs(a), net.Trilu(net.Cast(a, to=TensorProto.INT64))]
    as_floats = net.Cast(a, to=TensorProto.FLOAT)
    return net.model(*outputs, as_floats, net.Cast(as_floats, to=TensorProto.INT64)), net.feeds


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_arithmetic_is_exact(dtype):
    model, feeds = arithmetic(dtype)
    assert_equal(lanewise.load(model, fallback="error").run(feeds), runtime_session(model)(feeds))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aarch64", "armv7"])
def test_exported_arithmetic_is_exact(target, tmp_path):
    model, feeds = arithmetic(np.int64)
    expected = runtime_session(model)(feeds)
    code, _, main = lanewise.export(model, tmp_path, target=target)
    command = [*launcher(target, emulated=True), build(target, tmp_path / "program", main, code)]
    found = run_sample(command, tmp_path, feeds.values(), expected.values())
    assert_equal(dict(zip(expected, found, strict=True)), expected)


def test_a_sum_of_int64_is_exact():
    net, x = Net(), ints(2**60, 1, -(2**59), 3).reshape(1, 4)
    net.ReduceSum(net.input(x), ints(1))
    assert lanewise.load(net.model(), fallback="error")(x).item() == 2**59 + 4


def test_dividing_an_integer_by_zero_names_the_node():
    net = Net()
    net.Div(net.input(ints(7, 8)), net.input(ints(2, 3)))
    model = lanewise.load(net.model(), fallback="error")
    with pytest.raises(lanewise.InputError, match="n0"):
        model(ints(7, 8), ints(2, 0))
    assert model(ints(7, -8), ints(2, 3)).tolist() == [3, -2]


def onnx_case(kind, indices, *rest, **attributes):
    net = Net()
    if kind == "OneHot":
        net.OneHot(net.input(indices), ints(5), floats(-1, 2), **attributes)
    else:
        net.add(kind, net.input(DATA), net.input(indices), *rest, **attributes)
    return kind, net.model(), net.feeds, runtime_session


def lite_case(kind, indices, operands, **fields):
    """`operands` makes the operator's inputs from the data and the indices."""
    net = LiteNet()
    net.add(kind, *operands(net.input(DATA), net.input(np.int32(indices))), **fields)
    return kind, net.model(), net.feeds, litert_session


def index_cases():
    yield onnx_case("Gather", ints(4, -5, 2), axis=1)
    yield onnx_case("GatherND", ints(1, 2, -1, 0).reshape(2, 2))
    yield onnx_case("GatherElements", ints(0, 2, -1).reshape(1, 1, 3), axis=1)
    yield onnx_case("ScatterND", ints(3, 0, 3).reshape(3, 1), noise(3, 7, 3), reduction="add")
    yield onnx_case("ScatterElements", ints(0, 2, -1).reshape(1, 1, 3), noise(1, 1, 3), axis=1)
    yield onnx_case("OneHot", ints(0, 4, -1, 7), axis=0)
    yield lite_case("GATHER", [4, 0, 2], lambda x, at: (x, at), options="Gather", axis=1)
    yield lite_case("GATHER_ND", [[1, 2], [4, 0]], lambda x, at: (x, at))
    yield lite_case("SLICE", [2, 1, 0], lambda x, at: (x, at, np.int32([2, 3, 1])))
    yield lite_case("DYNAMIC_UPDATE_SLICE", [9, 1, 0], lambda x, at: (x, noise(2, 3, 1), at))
    yield lite_case("SCATTER_ND", [[1], [0], [1], [3], [2]], lambda x, at: (at, x, np.int32([4, 7, 3])))
    yield lite_case(
        "STRIDED_SLICE",
        [0, 3],
        lambda x, at: (x, at, at, np.int32([1, 1])),
        options="StridedSlice",
        beginMask=1,
        endMask=1,
        shrinkAxisMask=2,
    )


def test_new_indices_need_no_new_plan(subtests, monkeypatch):
    for kind, file, feeds, peer in index_cases():
        with subtests.test(kind), monkeypatch.context() as patch:
            model, name = lanewise.load(file, fallback="error"), list(feeds)[-1]
            patch.delattr(LoadedModel, "_compile")
            for changed in (feeds, feeds | {name: np.flip(feeds[name]) // 4}):
                assert_equal(model.run(changed), peer(file)(changed))


@pytest.mark.parametrize("index", [7, -8, 2**32, -(2**63)])
@pytest.mark.parametrize("kind", ["Gather", "GatherElements", "ScatterElements"])
def test_an_index_out_of_range_names_the_node(kind, index):
    net, shape = Net(), (1, 1, 3)
    updates = [noise(*shape)] if kind == "ScatterElements" else []
    net.add(kind, net.input(DATA), net.input(np.zeros(shape, np.int64)), *updates, axis=1)
    model = lanewise.load(net.model(), fallback="error")
    with pytest.raises(lanewise.InputError, match=f"{kind} 'n0'"):
        model(DATA, ints(0, index, 1).reshape(shape))
    assert_equal(model.run(net.feeds), runtime_session(net.model())(net.feeds))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_pads_that_are_fed_take_an_empty_batch(mode):
    net = Net(opset=19)
    net.Pad(net.input(noise(0, 3, 8), ["n", 3, 8]), net.input(ints(0, 0, 1, 0, 0, 2)), mode=mode)
    assert lanewise.load(net.model(), fallback="error")(*net.feeds.values()).shape == (0, 3, 11)
