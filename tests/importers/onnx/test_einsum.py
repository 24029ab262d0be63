"""Einsum, against NumPy and ONNX's own cases."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests

import lanewise
from lanewise import ModelError, backend
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.traversal import computed_nodes
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime, assert_same
from tests.support.meaning import computing_operators, traced_graph
from tests.support.onnx_models import Net, noise

CASES = {
    "ij,jk->ik": [(3, 4), (4, 5)],
    " b i j , b k j -> k b i ": [(2, 3, 4), (2, 5, 4)],
    "aB,Bc,cA": [(2, 3), (3, 4), (4, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...j,j...->...i": [(3, 2, 5, 4), (4, 5)],
    "bij,bjk->bik": [(1, 3, 1), (2, 4, 5)],
    "ii": [(4, 4)],
    "iaii,ab->bi": [(3, 2, 3, 3), (2, 5)],
    "abab->ba": [(2, 3, 2, 3)],
    ",i,->i": [(), (3,), ()],
    "->": [()],
    "i,j->ji": [(3,), (4,)],
    "bi,ib->b": [(2, 5), (5, 2)],
    "ij,j": [(3, 4), (4,)],
    "i,ijk->kj": [(3,), (3, 4, 2)],
    "ijx,jky->ik": [(3, 4, 2), (4, 5, 3)],
    "abcd,dcef->feba": [(2, 3, 4, 5), (5, 4, 2, 3)],
    "bgqd,bsd->gbqs": [(2, 3, 16, 4), (2, 5, 4)],
    "bi,bj,bk,ijk->b": [(2, 3), (2, 4), (2, 5), (3, 4, 5)],
    "ij,jk->ki": [(3, 0), (0, 2)],
    "iij,jk->ik": [(0, 0, 3), (3, 2)],
}


def einsums(cases, dtype=np.float32, stored=None):
    """One model for them all. The operand at position `stored` is a constant."""
    net, expected = Net(), {}
    for equation, shapes in cases.items():
        arrays = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
        arrays = [np.asarray(x if dtype == np.float32 else (x * 50).astype(int), dtype) for x in arrays]
        operands = [x if i == stored else net.input(x) for i, x in enumerate(arrays)]
        expected[net.Einsum(*operands, equation=equation)] = np.asarray(np.einsum(equation, *arrays))
    return net.model(*expected), net.feeds, expected


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        (np.float32, None),
        *[
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(np.float32, 0), (np.float32, 1), (np.int32, None), (np.int64, 1), (np.int8, None)]
        ],
    ],
)
def test_every_form_of_equation(dtype, stored):
    assert_gives(*einsums(CASES, dtype, stored))


def test_an_ellipsis_that_the_output_lacks_is_summed_as_in_pytorch():
    net, x = Net(), noise(2, 3, 4)
    y = net.Einsum(net.input(x), equation="...i->i")
    assert_gives(net.model(), net.feeds, {y: x.sum((0, 1))})


def test_open_extents_may_broadcast_in_some_calls():
    net, equation = Net(), "biij,bjk->bki"
    a, b = net.input(noise(1, 1, 1, 1), [None] * 4), net.input(noise(1, 1, 1), [None] * 3)
    y = net.Einsum(a, b, equation=equation)
    model = lanewise.load(net.model(), fallback="error")
    for shapes in ([(1, 3, 3, 4), (1, 4, 2)], [(1, 2, 2, 1), (3, 5, 2)], [(2, 4, 4, 3), (2, 3, 5)]):
        arrays = [noise(*shape) for shape in shapes]
        assert_same(model.run(dict(zip((a, b), arrays, strict=True))), {y: np.einsum(equation, *arrays)})


@pytest.mark.parametrize("equation", ["bsd,dhk->bshk", "hkd,bsd->bhsk"])
def test_a_constant_is_packed_as_weights(equation):
    net, extents = Net(), {"b": 2, "s": 5, "d": 8, "h": 3, "k": 4}
    arrays = {term: noise(*map(extents.get, term)) for term in equation.partition("->")[0].split(",")}
    net.Einsum(*[net.input(x) if "b" in term else x for term, x in arrays.items()], equation=equation)
    assert computing_operators(net.model(), net.feeds) == "Conv"


@pytest.mark.parametrize(
    ("scoring", "mixing"),
    [
        ("bhqd,bhkd->bhqk", "bhqk,bhkd->bhqd"),
        ("bqhd,bkhd->hbqk", "hbqk,bkhd->bqhd"),
        ("bhgqd,bhkd->bhgqk", "bhgqk,bhkd->bhgqd"),
        ("bdq,bdk->bqk", "bdk,bqk->bdq"),
    ],
)
def test_attention_is_recognised(scoring, mixing):
    net, extents = Net(), {"b": 2, "h": 3, "g": 2, "q": 16, "k": 20, "d": 8}
    of_queries, of_keys = scoring.partition("->")[0].split(",")
    terms = enumerate([of_queries, of_keys, of_keys])
    q, k, v = [net.input(noise(*map(extents.get, term), seed=seed)) for seed, term in terms]
    weights = net.Softmax(net.Mul(net.Einsum(q, k, equation=scoring), np.float32(0.25)))
    net.Einsum(*((v, weights) if mixing.startswith(of_keys) else (weights, v)), equation=mixing)
    assert computing_operators(net.model(), net.feeds) == "Attention"
    assert_matches_onnx_runtime(net)


def test_a_chain_starts_at_its_narrow_end():
    model, feeds, _ = einsums({"ij,jk,kl,lm->im": [(30, 30)] * 3 + [(30, 2)]})
    nodes = computed_nodes(traced_graph(model, feeds))
    assert [node.shape for node in nodes if isinstance(node.op, MatMul)] == [(30, 2)] * 3


@pytest.mark.slow
def test_the_node_tests_pass_in_float32():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if case.name.startswith("test_einsum")]
    assert len(cases) >= 5
    for case in cases:
        model = type(case.model).FromString(case.model.SerializeToString())
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.elem_type = TensorProto.FLOAT
        ((inputs, (expected,)),) = case.data_sets
        (found,) = backend.prepare(model, fallback="error").run([np.asarray(x, "f") for x in inputs])
        rtol = 1e-4 if expected.dtype == np.float64 else 1e-2
        np.testing.assert_allclose(found, np.asarray(expected, "f"), rtol, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "has 1 terms, but there are 2 inputs"),
        ("ij,j1", "not an equation"),
        ("i..j,jk", "not an equation"),
        ("ij,jk->i->k", "not an equation"),
        ("...i...,jk", "at most one ellipsis"),
        ("i,jk", "'i' does not fit shape"),
        ("ijk...,jk", "does not fit shape"),
        ("ij,jk->ii", "repeats a label"),
        ("ij,jk->z", "no input has"),
        ("ii,jk", "the axes 'i' of shape"),
        ("ij,ik", "label 'i' has the extents 2 and 3"),
    ],
)
def test_bad_equations(equation, message):
    net = Net()
    net.Einsum(net.input(noise(2, 3)), net.input(noise(3, 4)), equation=equation)
    with pytest.raises(ModelError, match=f"Einsum 'n0': .*{message}"):
        lanewise.load(net.model())
