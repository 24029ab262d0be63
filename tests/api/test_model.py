"""The public interface."""

import copy
import pickle
import weakref
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import lanewise
from lanewise import InputError, LanewiseError, ModelError
from lanewise.api import profiler
from lanewise.runtime.calls import PreparedCall
from tests.support.graphs import plans_of
from tests.support.guarded import assert_matches
from tests.support.onnx_models import Net, ints, noise, runtime_session


def test_run_and_call_agree_with_onnx_runtime(either, x, capfd):
    expected = runtime_session(either)({"x0": x})
    for source in (either, str(either), either.read_bytes(), onnx.load(either)):
        model = lanewise.load(source)
        found = model.run({"x0": x})
        assert list(found) == list(expected) == [info.name for info in model.outputs]
        assert_matches(found.values(), expected.values())
        assert_array_equal(model(x), *found.values())
    assert capfd.readouterr() == ("", "")


def test_the_interface(fixed, dynamic):
    (given,), (result,) = lanewise.load(dynamic).inputs, lanewise.load(fixed).outputs
    assert (given.name, given.shape, given.dtype) == ("x0", ("n", 3, "h", "w"), np.float32)
    assert (result.shape, result.dtype) == ((1, 8, 48, 48), np.float32)


def test_the_caller_owns_every_output():
    net = Net()
    x = net.input(noise(2, 3))
    y = net.Relu(x)
    model = lanewise.load(net.model(y, net.Identity(y), x, net.Identity(noise(3)), net.Flatten(x)))
    outputs = model(net.feeds[x])
    assert isinstance(outputs, tuple)
    before = copy.deepcopy(outputs)
    for i, output in enumerate(outputs):
        assert not any(np.shares_memory(output, other) for other in (net.feeds[x], *outputs[:i]))
        output[...] = np.nan
    assert_matches(model(net.feeds[x]), before)


def test_a_result_outlives_later_calls_and_the_model(either, x):
    with lanewise.load(either) as model:
        first = model(x)
        kept = first.copy()
        model(-x)
    assert_array_equal(first, kept)


def test_closing_frees_the_weights_and_refuses_calls(either, x, no_collector):
    model = lanewise.load(either)
    weights = [weakref.ref(array) for plan in plans_of(model, {"x0": x}) for array in plan.template.constants]
    assert weights and all(reference() is not None for reference in weights)
    model.close()
    model.close()
    assert all(reference() is None for reference in weights) and "closed" in repr(model)
    for use in (lambda: model(x), lambda: pickle.dumps(model)):
        with pytest.raises(LanewiseError, match="closed"):
            use()


def _unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        _unaligned,
        lambda x: np.repeat(x, 2, axis=3)[..., ::2],
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: x.astype(">f4"),
        memoryview,
    ],
)
def test_any_array_of_the_right_values_will_do(fixed, x, disguise):
    model = lanewise.load(fixed)
    assert_array_equal(model(disguise(x)), model(x))
    assert_array_equal(model(disguise(x)), model(x))  # now after a plain call


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (lambda x: {}, "'x0' is missing"),
        (lambda x: {"x0": x, "y": x}, "no input 'y'; it takes 'x0'"),
        (lambda x: [x], "expected a dict"),
        (lambda x: {"x0": x.astype(float)}, "float32 array, not float64"),
        (lambda x: {"x0": None}, "not NoneType"),
        (lambda x: {"x0": [[1], [2, 3]]}, "must be a float32 array"),
        (lambda x: {"x0": x[0]}, "batch axis missing"),
        (lambda x: {"x0": x.transpose(0, 2, 3, 1)}, "Is the array NHWC"),
        (lambda x: {"x0": x[..., 1:]}, r"must have shape \(1, 3, 48, 48\), not \(1, 3, 48, 47\)"),
    ],
)
def test_a_bad_array_is_told_what_was_expected(fixed, x, feeds, message):
    model = lanewise.load(fixed)
    for _ in range(2):  # a call that follows a good one takes a shorter way
        with pytest.raises(InputError, match=message):
            model.run(feeds(x))
        model(x)


def test_a_second_call_is_checked_and_converted_as_the_first_was():
    a, b = noise(2, 3), noise(2, 3, seed=1)
    net = Net()
    first, second = net.input(a), net.input(b)
    plain = lanewise.load(net.model(net.Sub(second, first), net.Relu(first)))
    net = Net()
    net.Neg(net.input(a.astype(np.float16)))
    half = lanewise.load(net.model())
    for _ in range(2):
        assert_array_equal(plain(a, b), [b - a, a.clip(0)])
        assert_array_equal(half(a.astype(np.float16)), -a.astype(np.float16))
        with pytest.raises(InputError, match="float16 array, not float32"):
            half(a)


def test_bad_arguments(fixed, x):
    with pytest.raises(InputError, match="takes 1 arrays"):
        lanewise.load(fixed)(x, x)
    for options in ({"fallback": "yes"}, {"limits": {}}, {"threads": 0}):
        with pytest.raises(InputError, match=next(iter(options))):
            lanewise.load(fixed, **options)


def test_an_empty_batch(dynamic, x):
    assert lanewise.load(dynamic)(x[:0]).shape == (0, 8, 48, 48)
    net = Net()
    features = net.GlobalAveragePool(net.Conv(net.input(x, ["n", 3, 48, 48]), noise(4, 3, 3, 3)))
    net.Softmax(net.Gemm(net.Reshape(features, ints(0, -1)), noise(4, 5)))
    assert lanewise.load(net.model())(x[:0]).shape == (0, 5)


def test_an_index_that_arrives_at_run_time_is_checked():
    net, table = Net(), noise(5, 3)
    net.Gather(net.input(table), net.input(ints(0, 0)))
    model = lanewise.load(net.model())
    for bad in (5, -6, 2**40):
        with pytest.raises(ModelError, match=r"Gather 'n0'.*index"):
            model(table, ints(0, bad))
    assert_array_equal(model(table, ints(4, -5)), table[[4, 0]])


def test_profile_covers_every_node(either, x):
    steps = lanewise.load(either).profile({"x0": x})
    names = {name for step in steps for name in step.nodes}
    assert names == {"Conv 'n0'", "Relu 'n1'", "Conv 'n2'", "Conv 'n3'"}
    assert sum(step.flops for step in steps) == 2 * 48 * 48 * 16 * (27 + 9 + 8)
    assert all(step.seconds > 0 for step in steps)


@pytest.mark.filterwarnings("ignore:these operators")
def test_profile_counts_loops_fallbacks_and_python(monkeypatch):
    """On a clock that only the fallback and the call of the driver move."""
    graph = """<ir_version: 8, opset_import: ["" : 17]> g (float[64, 64] x) => (float y) <int64 n = {3}> {
        z = Loop (n, , x) <body = b (i, c, a) => (c, e) { e = MatMul (a, x) }>
        y = Det (z)
    }"""
    model, clock = lanewise.load(onnx.parser.parse_model(graph)), [0.0]

    def taking(seconds, function):
        def slowed(*arguments):
            clock[0] += seconds
            return function(*arguments)

        return slowed

    monkeypatch.setattr(profiler, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(np.linalg, "det", taking(5, np.linalg.det))
    monkeypatch.setattr(PreparedCall, "run", taking(2, PreparedCall.run))
    *native, fallback, python = model.profile({"x": noise(64, 64) / 8})
    assert [step.flops for step in native if step.flops] == [3 * 2 * 64**3]
    assert (fallback.kernel, fallback.nodes, python.kernel) == ("Det in NumPy", ("Det 'y'",), "Python")
    assert python.nodes == () and python.bytes > 0 and fallback.bytes > 0
    assert (fallback.seconds, python.seconds) == pytest.approx((5, 2), abs=1e-3)


def test_yunet_takes_new_sizes_without_llvm_and_refuses_one_that_it_cannot(shared, monkeypatch):
    path = shared / "models/onnx/yunet_n_dyn.onnx"
    model, reference = lanewise.load(path, threads=2), runtime_session(path)
    name = model.inputs[0].name
    model(noise(1, 3, 320, 320))
    monkeypatch.setattr(llvm.ffi, "lib", None)
    monkeypatch.setattr("lanewise.cache.read", None)  # nor may code come from the cache
    for height, width in np.random.default_rng(0).integers(5, 21, (10, 2)) * 32:
        model(np.zeros((1, 3, height, width), np.float32))
    with pytest.raises(ModelError, match=r"^Add '.+': shapes .* do not broadcast"):
        model(np.zeros((1, 3, 720, 1280), np.float32))
    feeds = {name: noise(1, 3, 160, 224) * 50}
    assert_matches(model.run(feeds).values(), reference(feeds).values())
