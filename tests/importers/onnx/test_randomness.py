"""A seeded generator advances from call to call, and starts again in each loaded model."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import lanewise

pytestmark = pytest.mark.filterwarnings("ignore:these operators")

HALVES = np.full(64, 0.5, np.float32)
DRAWS = {
    "RandomNormal": "y = RandomNormal<seed=3.0, shape=[64], mean=0.5, scale=0.1>()",
    "RandomNormalLike": "y = RandomNormalLike<seed=-3.0, mean=0.5, scale=0.1>(x)",
    "RandomUniform": "y = RandomUniform<seed=0.0, shape=[64], low=0.25, high=0.75>()",
    "RandomUniformLike": "y = RandomUniformLike<seed=3.0>(x)",
    "Bernoulli": "y = Bernoulli<seed=3.0>(x)",
    "Dropout": "on = Constant<value=bool{1}>()  y = Dropout<seed=3>(x, , on)",
}


def loaded(graph):
    return lanewise.load(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]>' + graph))


@pytest.mark.parametrize("kind", DRAWS)
def test_calls_differ_and_models_agree(kind):
    graph = f"main (float[64] x) => (float[64] y) {{ {DRAWS[kind]} }}"
    first, second = ([model(HALVES) for _ in range(8)] for model in (loaded(graph), loaded(graph)))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == 8
    assert np.mean(first) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("seed", ["", "seed=1.0,"])
def test_each_trip_of_a_loop_draws_anew(seed):
    model = loaded(f"""main (int64 n) => (float[?, 4] y) {{
        y = Loop(n, ) <body = b (int64 i, bool c) => (bool d, float[4] z) {{
            d = Identity(c)  z = RandomNormal<{seed} shape=[4]>() }}> }}""")
    assert len(np.unique([*model(np.array(3)), *model(np.array(3))], axis=0)) == 6


def test_equal_nodes_are_not_merged():
    model = loaded("""main (float[64] x) => (float[64] y) {
        a = RandomUniformLike(x)  b = RandomUniformLike(x)  y = Sub(a, b) }""")
    assert model(HALVES).any()


def test_feeding_an_optional_input_does_not_restart_the_generator():
    model = loaded(
        "main (float[1] x) => (float[1] y) <float[1] x = {0}> { y = RandomNormalLike<seed=1.0>(x) }"
    )
    assert model.run({})["y"] != model.run({"x": HALVES[:1]})["y"]


def test_threads_share_one_sequence():
    graph = f"main (float[64] x) => (float[64] y) {{ {DRAWS['RandomNormalLike']} }}"
    with ThreadPoolExecutor(4) as pool:
        together = [y.tobytes() for y in pool.map(loaded(graph), [HALVES] * 40)]
    alone = [y.tobytes() for y in map(loaded(graph), [HALVES] * 40)]
    assert sorted(together) == sorted(set(alone))
