"""If and Loop, against ONNX Runtime."""

import warnings

import numpy as np
import pytest

import lanewise
from lanewise import ModelError
from lanewise.importers import read_model
from lanewise.program.parts import Fallback, parts_of_kind
from tests.importers.agreement import assert_gives, assert_same
from tests.support.onnx_models import ints, noise, parsed, runtime_session


def body(model):
    return read_model(model, "warn").definition.program.body


def assert_follows(model, *calls, fallbacks=()):
    """One loaded model takes all the calls in turn."""
    assert [part.operator for part in parts_of_kind(Fallback, body(model))] == list(fallbacks)
    oracle, fallback = runtime_session(model), "warn" if fallbacks else "error"
    assert_gives(model, calls[0], oracle(calls[0]), fallback)
    with warnings.catch_warnings(action="ignore"), lanewise.load(model, fallback=fallback) as loaded:
        for feeds in calls:
            assert_same(loaded.run(feeds), oracle(feeds))


# Sibling branches use the same names. The inner condition is constant, and one branch cuts the model.
NESTED = parsed("""(float[n] x, bool flag, int64[1] shape) => (float[?] y, float z) {
    total = ReduceSum <keepdims = 0> (x)
    y, z = If (flag) <
        then_branch = t () => (float[?] p, float q) <bool no = {0}> {
            a = Neg (x)
            p = If (no) <
                then_branch = tt () => (float[?] r) { r = Abs (a) },
                else_branch = te () => (float[?] r) { b = Reshape (a, shape) r = Exp (b) }>
            q = Identity (total)
        },
        else_branch = e () => (float[?] p, float q) <float zero = {0}> {
            a = Greater (total, zero)
            p = If (a) <
                then_branch = et () => (float[?] r) { r = Concat <axis = 0> (x, x) },
                else_branch = ee () => (float[?] r) { r = Constant <value_floats = [7.0]> () }>
            q = Constant <value_float = 2.0> ()
        }>
}""")


def test_only_the_branch_that_is_taken_runs():
    cases = [(True, 1, 3), (False, 1, 99), (False, -1, 99), (True, -1, 3)]
    calls = [{"x": sign * abs(noise(3)), "flag": np.array(flag), "shape": ints(n)} for flag, sign, n in cases]
    assert_follows(NESTED, *calls)


def test_a_condition_on_shapes_makes_no_cut():
    model = parsed("""(float[2, n] x) => (y) <int64[1] one = {1}> {
        width = Shape <start = 1> (x)
        is_one = Equal (width, one)
        z = If (is_one) <
            then_branch = t () => (float[2] p) { p = Squeeze (x, one) },
            else_branch = e () => (float[2, n] q) { q = Identity (x) }>
        y = Relu (z)
    }""")
    assert len(body(model).parts) == 1
    assert_follows(model, *[{"x": noise(2, width)} for width in (1, 5, 1, 6)])


def test_a_branch_may_fall_back_and_give_any_type():
    model = parsed("""(float[n, m] x, bool flag) => (double y) {
        y = If (flag) <
            then_branch = t () => (double p) { d = Det (x) p = Cast <to = 11> (d) },
            else_branch = e () => (double q) { q = Constant <value = double {0.1}> () }>
    }""")
    calls = [{"x": noise(3, 3), "flag": np.array(True)}, {"x": noise(2, 3), "flag": np.array(False)}]
    assert_follows(model, *calls, fallbacks=["Det", "Cast with other types"])


# Each trip picks a row, grows a carried tensor, and scans. It stops early once the sum is large.
GROWING = parsed("""(float[8, 3] x, int64 n, bool start, float most) => (float[?] y, float[?, 3] rows) {
    first = Constant <value_floats = [1.0]> ()
    y, rows = Loop (n, start, first) <body = b (int64 i, bool c, float[?] a)
            => (bool d, float[?] e, float[3] f) {
        row = Gather (x, i)
        f = Abs (row)
        e = Concat <axis = 0> (a, f)
        total = ReduceSum <keepdims = 0> (e)
        d = Less (total, most)
    }>
}""")


def growing(trips, start=True, most=99):
    return {"x": noise(8, 3), "n": np.array(trips), "start": np.array(start), "most": np.array(most, "f")}


@pytest.mark.parametrize("declared", ["float[a, b] s", "s"])
def test_no_trips_give_scans_of_the_bodys_shape(declared):
    model = parsed(f"""(float[2, 3] x, int64 n) => (float[?, ?, ?] y) {{
        rows = Loop (n, "") <body = b (int64 i, bool c) => (bool d, {declared}) {{
            d = Identity (c)
            s = Relu (x)
        }}>
        y = Transpose <perm = [1, 0, 2]> (rows)
    }}""")
    assert_follows(model, *[{"x": noise(2, 3), "n": np.array(trips)} for trips in (0, 2)])


def test_a_loop_carries_scans_and_stops():
    assert_follows(GROWING, growing(3), growing(8, most=9), growing(0), growing(-2), growing(5, start=False))


def test_a_loop_in_a_branch_in_a_loop():
    model = parsed("""(float[2] x, float[2] w, int64 n) => (float[2] y, float[2] same) <float half = {0.5}> {
        y, same = Loop (n, , x, w) <body = b (int64 i, bool c, float[2] a, float[2] k)
                => (bool c, float[2] e, float[2] k) {
            count = Cast <to = 1> (i)
            later = Greater (count, half)
            e = If (later) <
                then_branch = t () => (float[2] p) {
                    p = Loop (i, , a) <body = inner (int64 j, bool g, float[2] u) => (bool h, float[2] v) {
                        h = Identity (g)
                        v = Mul (u, k)
                    }>
                },
                else_branch = e () => (float[2] q) { q = Add (a, half) }>
        }>
    }""")
    feeds = {"x": noise(2), "w": noise(2, seed=1)}
    assert_follows(model, *[feeds | {"n": np.array(trips)} for trips in (4, 1, 0)])
    assert not np.shares_memory(lanewise.load(model).run(feeds | {"n": np.array(0)})["y"], feeds["x"])


def test_limits_bound_a_loop():
    model = parsed("""(float[100] x, int64 n) => (float[?, 100] y) {
        y = Loop (n, "") <body = b (int64 i, bool c) => (bool c, float[100] e) { e = Neg (x) }>
    }""")
    for limit, message in [({"nodes": 50}, "more than 50 trips"), ({"memory_bytes": 9000}, "9000 bytes")]:
        loaded = lanewise.load(model, limits=lanewise.Limits(**limit))
        with pytest.raises(ModelError, match=f"Loop 'y': .*{message}"):
            loaded(noise(100), np.array(2**62))
        assert loaded(noise(100), np.array(2)).shape == (2, 100)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (
            "If (flags) <then_branch = t () => (p) { p = Neg (x) }, else_branch = e () => (x) {}>",
            "the condition must have one element",
        ),
        (
            "If (flag) <then_branch = t () => (flag) {}, else_branch = e () => (x) {}>",
            "branches give different types",
        ),
        ("If (flag) <then_branch = t () => (x, x) {}, else_branch = e () => (x) {}>", "give 2 and 1"),
        ("Loop (x, flag, x) <body = b (i, c, a) => (c, a) {}>", "trip count must be int64, not float32"),
        ("Loop (counts, flag, x) <body = b (i, c, a) => (c, a) {}>", "trip count must have one element"),
        ("Loop (two, flag, x) <body = b (i, c, a) => (c, i) {}>", "but gives"),
        ("Loop (two, flag, x) <body = b (i, c, a) => (c) {}>", "its body gives 1 outputs"),
        (
            "Loop (two, flag) <body = b (i, c) => (c, r) { r = Range (i, two, one) }>",
            "a scan output changes shape",
        ),
    ],
)
def test_bad_control_flow(node, message):
    constants = """<bool flag = {1}, bool[2] flags = {1, 1},
        int64 one = {1}, int64 two = {2}, int64[2] counts = {1, 1}>"""
    with pytest.raises(ModelError, match=message):
        lanewise.load(parsed(f"(float[3] x) => (y) {constants} {{ y = {node} }}"))(noise(3))
