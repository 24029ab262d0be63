"""Random operators: their distributions, and when their numbers repeat."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

import lanewise
import lanewise.onnxruntime
from lanewise.graph.expression import X, Y, call
from lanewise.settings import usable_targets
from tests.support.availability import require
from tests.support.distributions import (
    assert_chance,
    assert_mean,
    assert_uncorrelated,
    assert_uniform,
    normal_cdf,
)
from tests.support.meaning import run_meaning
from tests.support.onnx_models import Net, floats, noise, parsed
from tests.support.threads import sharing_eagerly, with_processors

HALVES = np.full(64, 0.5, np.float32)
MANY = np.zeros(100_003, np.float32)
VAST = 2.0**127  # exact in float32, which cannot hold twice as much
DRAWS = {
    "RandomNormal": "y = RandomNormal<seed=3.0, shape=[64], mean=0.5, scale=0.1>()",
    "RandomNormalLike": "y = RandomNormalLike<seed=-3.0, mean=0.5, scale=0.1>(x)",
    "RandomUniform": "y = RandomUniform<seed=0.0, shape=[64], low=0.25, high=0.75>()",
    "RandomUniformLike": "y = RandomUniformLike<seed=3.0>(x)",
    "Bernoulli": "y = Bernoulli<seed=3.0>(x)",
    "Dropout": "on = Constant<value=bool{1}>()  y = Dropout<seed=3>(x, , on)",
}
UNSEEDED = "(float[64] x) => (float[64] y) { y = RandomUniformLike(x) }"


def loaded(graph, **options):
    return lanewise.load(parsed(graph, 18), **{"fallback": "error"} | options)


def test_the_hash_is_split_mix_64():
    """The first numbers of the generator's reference code, for the seed 1234567."""
    found = call("int64_split_mix", X, Y).evaluate([np.int64(1234567), np.arange(1, 4)]).astype(np.uint64)
    assert found.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize(
    ("node", "cdf"),
    [
        ("RandomUniformLike(x)", lambda y: y),
        ("RandomUniformLike<low=-3.0, high=5.0, seed=1.0>(x)", lambda y: (y + 3) / 8),
        (f"RandomUniformLike<low={-VAST}, high={VAST}>(x)", lambda y: y / (2 * VAST) + 0.5),
        ("RandomNormalLike(x)", normal_cdf),
        ("RandomNormalLike<mean=2.0, scale=0.25, seed=1.0>(x)", lambda y: normal_cdf((y - 2) * 4)),
    ],
)
@pytest.mark.usefixtures("seeded_draws")
def test_numbers_have_their_distribution_and_are_independent(node, cdf):
    model = loaded(f"(float[n] x) => (a, b) {{ a = {node}  b = {node} }}")
    (a, b), (following, _) = ([cdf(y.astype(float)) for y in model(MANY)] for _ in range(2))
    assert_uniform(a)
    for other in (b, following, *[np.roll(y, lag) for y in (a, b, following) for lag in (1, -2, 8, 1024)]):
        assert_uncorrelated(a, other)
        assert_uncorrelated(abs(a - 0.5), abs(other - 0.5))


@pytest.mark.usefixtures("seeded_draws")
def test_single_numbers_of_successive_calls_are_independent_too():
    model = loaded("() => (y) { y = RandomUniform<shape=[1]>() }")
    draws = np.ravel([model() for _ in range(10_000)])
    assert_uniform(draws)
    assert_uncorrelated(draws[1:], draws[:-1])


@pytest.mark.usefixtures("seeded_draws")
def test_the_normal_distribution_has_its_tails():
    model = loaded("(float[n] x) => (y) { y = RandomNormalLike(x) }")
    y = np.concatenate([model(MANY) for _ in range(40)]).astype(float)
    assert_chance(abs(y) > 4, 2 * normal_cdf(-4))
    assert_mean(y**4, 3, 105 - 9)


def test_a_uniform_number_never_rounds_to_the_upper_end():
    model = loaded("(float[n] x) => (y) { y = RandomUniformLike<low=8388608.0, high=8388610.0>(x) }")
    assert set(model(MANY)) == {2**23, 2**23 + 1}


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (7, np.int64), (9, bool), (10, np.float16)])
@pytest.mark.usefixtures("seeded_draws")
def test_bernoulli(code, dtype):
    kind = {np.float32: "float", bool: "bool"}.get(dtype, np.dtype(dtype).name)
    chances = floats(0, 0.01, 0.7, 1)
    model = loaded(f"(float[n, 4] x) => ({kind}[n, 4] y) {{ y = Bernoulli<dtype={code}>(x) }}")
    y = model(np.tile(chances, (50_000, 1)))
    assert y.dtype == dtype
    for outcomes, chance in zip(y.T, chances, strict=True):
        assert_chance(outcomes, float(chance))


@pytest.mark.parametrize(("attribute", "dtype"), [("", np.int32), (", dtype=7", np.int64)])
@pytest.mark.usefixtures("seeded_draws")
def test_multinomial_follows_the_softmax_of_the_finite_logits(attribute, dtype):
    logits = np.float32([[0, 1, -4, 2], [1e9, 1e9, 0, 1e9], [-np.inf, np.nan, -7, np.inf]])
    chances = [np.exp(logits[0]) / np.exp(logits[0]).sum(), [1 / 3, 1 / 3, 0, 1 / 3], [0, 0, 1, 0]]
    y = loaded(f"(float[n, c] x) => (y) {{ y = Multinomial<sample_size=20000{attribute}>(x) }}")(logits)
    assert (y.shape, y.dtype) == ((3, 20000), dtype)
    for (row, column), chance in np.ndenumerate(chances):
        assert_chance(y[row] == column, chance)


@pytest.mark.usefixtures("seeded_draws")
def test_dropout_trains_if_its_input_says_so():
    model, x = loaded("(float[n] x, float r, bool t) => (y, m) { y, m = Dropout(x, r, t) }"), noise(50_000)
    for ratio, training in [(0.75, True), (0, True), (0.75, False)]:
        y, kept = model(x, np.array(ratio, np.float32), np.array(training))
        assert_chance(kept, 1 - ratio * training)
        np.testing.assert_array_equal(y, x * kept / np.float32(1 - ratio * training))


def test_dropout_that_never_trains_draws_nothing():
    model = loaded("(float[3] x) => (y) <float r = {0.5}, bool t = {0}> { y = Dropout(x, r, t) }")
    assert not model._loaded().program.draws


def test_empty_tensors_and_scalars():
    model = loaded("(float[n, 3] x, float s) => (y, z) { y = RandomNormalLike(x)  z = Bernoulli(s) }")
    y, z = model(noise(0, 3), np.ones((), np.float32))
    assert (y.shape, z.shape, z) == ((0, 3), (), 1)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("RandomNormal<shape=[-2, -1]>()", "shape"),
        ("RandomNormal<shape=[1099511627776]>()", "too large"),
        ("RandomNormal()", "'shape' is missing"),
        ("RandomNormal<shape=[2]>(x)", "takes 0 inputs, but has 1"),
        ("Bernoulli()", "takes 1 inputs, but has 0"),
        ("Dropout(x, r, t, x)", "takes 3 inputs, but has 4"),
        ("Dropout(x, r, t)", "ratio must be at least 0 and below 1"),
        ("Multinomial(r)", r"logits of shape \(\)"),
        ("Multinomial<sample_size=-1>(x)", "cannot draw -1"),
        ("Multinomial<dtype=1>(x)", "float32 classes"),
    ],
)
def test_bad_nodes_are_named(node, message):
    with pytest.raises(lanewise.ModelError, match=f"{node[:7]}.* 'y': .*{message}"):
        loaded(f"(float[2, 3] x) => (y) <float r = {{1}}, bool t = {{1}}> {{ y = {node} }}")


@pytest.mark.parametrize("kind", DRAWS)
def test_calls_differ_and_models_agree(kind):
    graph = f"(float[64] x) => (float[64] y) {{ {DRAWS[kind]} }}"
    first, second = ([model(HALVES) for _ in range(8)] for model in (loaded(graph), loaded(graph)))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == 8
    assert np.mean(first) == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(run_meaning(parsed(graph, 18), {"x": HALVES}, "error")["y"], first[0], 1e-6)


@pytest.mark.filterwarnings("ignore:these operators")
@pytest.mark.parametrize("kind", DRAWS)
def test_in_the_fallback_too(kind):
    graph = f"(double[64] x) => (double[64] y) {{ {DRAWS[kind].replace('shape', 'dtype=11, shape')} }}"
    models = loaded(graph, fallback="warn"), loaded(graph, fallback="warn")
    first, second = ([model(HALVES.astype(float)) for _ in range(8)] for model in models)
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == 8
    assert np.mean(first) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("seed", ["", "seed=1.0,"])
def test_each_trip_draws_anew_in_nested_loops_and_branches(seed):
    draw = f"RandomNormal<{seed} shape=[4]>()"
    model = loaded(f"""(int64 n, bool yes) => (inner, outer) {{
        inner, outer = Loop(n, ) <body = a (int64 i, bool c) => (c, rows, float[4] after) {{
            rows = Loop(n, ) <body = b (int64 j, bool d) => (d, z) {{
                z = If(yes) <then_branch = t () => (u) {{ u = {draw} }},
                             else_branch = e () => (v) {{ v = {draw} }}> }}>
            after = {draw} }}> }}""")
    rows = [y.reshape(-1, 4) for yes in (True, True, False) for y in model(np.array(3), np.array(yes))]
    assert len(np.unique(np.concatenate(rows), axis=0)) == 3 * (9 + 3)
    assert model(np.array(0), np.array(True))[1].shape == (0, 4)


def test_a_branch_on_constants_and_a_shape_from_a_draw_are_not_frozen():
    model = loaded("""() => (y, z) <bool yes = {1}> {
        y = If(yes) <then_branch = t () => (u) { u = RandomUniform<shape=[4]>() },
                     else_branch = e () => (v) { v = RandomNormal<shape=[4]>() }>
        f = RandomUniform<shape=[1], high=50.0>()  n = Cast<to=7>(f)  z = ConstantOfShape(n) }""")
    calls = [model() for _ in range(10)]
    assert len({y.tobytes() for y, _ in calls}) == 10 and len({z.shape for _, z in calls}) > 1


def test_feeding_an_optional_input_does_not_restart_the_generator():
    model = loaded("(float[1] x) => (float[1] y) <float[1] x = {0}> { y = RandomNormalLike<seed=1.0>(x) }")
    assert model.run({})["y"] != model.run({"x": HALVES[:1]})["y"]


def test_threads_and_streams_share_one_sequence():
    graph = f"(float[64] x) => (float[64] y) {{ {DRAWS['RandomNormalLike']} }}"
    with ThreadPoolExecutor(4) as pool:
        together = [y.tobytes() for y in pool.map(loaded(graph), [HALVES] * 40)]
    model = loaded(graph)
    alone = [run(HALVES).tobytes() for run in (model, model.stream(), model.stream(), model.stream()) * 10]
    assert sorted(together) == sorted(set(alone))


@pytest.mark.slow
def test_the_numbers_depend_on_neither_the_threads_nor_the_target(monkeypatch):
    graph = "(float[n] x) => (y, z) { y = RandomUniformLike<seed=1.0>(x)  z = RandomNormalLike<seed=1.0>(x) }"
    uniform, normal = loaded(graph, threads=1)(MANY)
    with with_processors(), sharing_eagerly():
        np.testing.assert_array_equal(loaded(graph, threads=3)(MANY), [uniform, normal])
    for target in usable_targets():
        monkeypatch.setenv("LANEWISE_TARGET", target)
        y, z = loaded(graph)(MANY)
        np.testing.assert_array_equal(y, uniform)
        np.testing.assert_allclose(z, normal, rtol=1e-6)


def test_without_a_seed_no_load_repeats_another(tmp_path, empty_cache):
    (path := tmp_path / "net.onnx").write_bytes(parsed(UNSEEDED).SerializeToString())
    compiled = lanewise.compile(path, tmp_path / "net.lanewise", threads=[1])
    models = [load(file) for load, file in [(lanewise.load, path), (lanewise.load_compiled, compiled)] * 2]
    models += [pickle.loads(pickle.dumps(model)) for model in models]
    assert len({model(HALVES).tobytes() for model in models * 2}) == 16


def test_a_compiled_file_draws_as_its_model_does(tmp_path, monkeypatch):
    monkeypatch.setattr("lanewise.settings.default_seed", -5)
    model = parsed(UNSEEDED.replace("64", "n"))
    path = lanewise.compile(model, tmp_path / "net.lanewise", shapes={"x": [range(40, 65)]}, threads=[1])
    first, second = lanewise.load(model), lanewise.load_compiled(path)
    for count in (64, 41, 64):
        np.testing.assert_array_equal(first(HALVES[:count]), second(HALVES[:count]))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("seed", [None, 7])
def test_a_forked_process_draws_anew_unless_there_is_a_seed(seed, monkeypatch):
    require(hasattr(os, "fork"), "needs fork")
    monkeypatch.setattr("lanewise.settings.default_seed", seed)
    model, (reading, writing) = loaded(UNSEEDED), os.pipe()
    model(HALVES)
    if not (child := os.fork()):
        try:
            os.write(writing, model(HALVES).tobytes())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == HALVES.nbytes and (theirs == model(HALVES).tobytes()) == (seed is not None)


@pytest.mark.parametrize("element", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_sixteen_bit_draws_stay_below_the_upper_end(element):
    net = Net(22)
    net.Cast(net.RandomUniform(shape=[50_000], dtype=element), to=element)
    (draws,) = lanewise.load(net.model(), fallback="error").run({}).values()
    assert 0.99 < draws.max() < 1


def test_a_scalar_that_is_fed_with_axes_does_not_restart_the_draws():
    model = parsed(
        "(float x) => (float[1] y, float z) { y = RandomUniform<shape=[1], seed=1.0>() z = Relu(x) }"
    )
    session = lanewise.onnxruntime.InferenceSession(model.SerializeToString())
    draws = [session.run(None, {"x": np.ones(shape, np.float32)})[0][0] for shape in ((), (1,), (1, 1), (1,))]
    assert len(set(draws)) == 4
