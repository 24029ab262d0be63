"""Scan, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise
from lanewise import ModelError, UnsupportedError
from tests.importers.agreement import assert_same
from tests.importers.onnx.test_control import assert_follows
from tests.support.onnx_models import ints, noise, parsed


def two_of_each(options):
    """The body reads an outer name, and its result depends on the order of the rows."""
    return parsed(f"""(float[?, ?] first, float[?, ?, ?] a, float[?, ?, ?] b, float k)
            => (last, count, sums, signs) <int32 none = {{0}}, int32 one = {{1}}> {{
        last, count, sums, signs = Scan (first, none, a, b) <num_scan_inputs = 2, {options},
            body = f (float[?, ?] s, int32 n, float[?, ?] p, float[?, ?] q)
                    => (float[?, ?] t, int32 m, float[2, 3] u, bool[2, 3] v) {{
                scaled = Mul (s, p)
                t = Add (scaled, q)
                m = Add (n, one)
                u = Mul (t, k)
                v = Less (p, q)
            }}>
    }}""")


def rows(length, axes):
    a, b = [np.moveaxis(noise(length, 2, 3, seed=i), 0, axis).copy() for i, axis in enumerate(axes)]
    return {"first": noise(2, 3), "a": a, "b": b, "k": np.array(2, "f")}


TURNED = "scan_input_directions = [1, 0], scan_output_axes = [-1, 1], scan_output_directions = [0, 1]"


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ([1, -1], TURNED),
        pytest.param([0, 0], "scan_output_directions = [1, 0]", marks=pytest.mark.slow),
        pytest.param([-3, 2], "scan_input_directions = [1, 1]", marks=pytest.mark.slow),
    ],
)
def test_any_axis_in_either_direction(axes, options):
    assert_follows(two_of_each(f"scan_input_axes = {axes}, {options}"), *[rows(n, axes) for n in (4, 1, 5)])


def test_no_trips_give_the_first_state_and_empty_scans():
    feeds = rows(0, [1, -1])
    found = lanewise.load(two_of_each(f"scan_input_axes = [1, -1], {TURNED}"), fallback="error").run(feeds)
    empty = {"sums": np.zeros((2, 3, 0), "f"), "signs": np.zeros((2, 0, 3), bool)}
    assert_same(found, {"last": feeds["first"], "count": np.array(0, "i"), **empty})


@pytest.mark.slow
def test_a_scan_in_a_scan_in_a_loop():
    """The bodies use the same names, and one scanned input is a constant."""
    model = parsed("""(float[n, 3] x, int64 trips) => (y) <float zero = {0}, float[3] w = {1, 2, 3}> {
        y = Loop (trips, "", x) <body = b (int64 i, bool c, float[?, 3] a) => (bool c, float[?, 3] r) {
            r = Scan (a) <num_scan_inputs = 1, scan_output_directions = [1],
                body = f (float[3] e) => (float[3] o) {
                    total, o = Scan (zero, e, w) <num_scan_inputs = 2, scan_input_directions = [0, 1],
                        body = g (float s, float p, float q) => (float t, float u) {
                            u = Mul (s, q)
                            t = Add (u, p)
                        }>
                }>
        }>
    }""")
    assert_follows(model, *[{"x": noise(n, 3), "trips": np.array(n)} for n in (2, 3)])


@pytest.mark.slow
def test_a_body_may_use_sequences():
    model = parsed("""(float[n, 3] x) => (y) {
        y = Scan (x) <num_scan_inputs = 1, scan_output_axes = [1], body = f (float[3] e) => (float[6] o) {
            minus = Neg (e)
            both = SequenceConstruct (e, minus)
            o = ConcatFromSequence <axis = 0> (both)
        }>
    }""")
    assert_follows(model, {"x": noise(2, 3)})


@pytest.mark.parametrize(
    ("element", "x"),
    [("double", noise(2, 3).astype(float)), ("string", np.array([[*"abc"], [*"def"]], object))],
)
def test_other_types_fall_back(element, x):
    model = parsed(f"""({element}[2, 3] x) => ({element}[3, 2] y) {{
        y = Scan (x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_directions = [1],
            body = f ({element}[2] e) => ({element}[2] o) {{ o = Identity (e) }}>
    }}""")
    with pytest.warns(match="Scan"):
        np.testing.assert_array_equal(lanewise.load(model)(x), x.T[::-1])


def batched(lengths):
    text = f"""(float[b, 2] first, float[b, n, 2] x, float[b, n, 2] z, int64[b] lengths) => (last, all) {{
        last, all = Scan ({lengths}, first, x, z) <num_scan_inputs = 2, directions = [1, 0],
            body = f (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] u) {{
                u = Mul (s, p)
                t = Add (u, q)
            }}>
    }}"""
    return parsed(text, opset=8)


def test_opset_8_has_a_batch_axis():
    feeds = {"first": noise(3, 2), "x": noise(3, 4, 2), "z": noise(3, 4, 2, seed=1), "lengths": ints(4, 4, 4)}
    assert_follows(batched('""'), feeds)
    with pytest.raises(UnsupportedError, match="Scan 'last': sequence_lens"):
        lanewise.load(batched("lengths"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("num_scan_inputs = 0", "num_scan_inputs is 0"),
        ("num_scan_inputs = 3", "num_scan_inputs is 3"),
        ("num_scan_inputs = 2, scan_input_axes = [0]", "scan_input_axes has 1 entries"),
        ("num_scan_inputs = 2, scan_input_axes = [0, 2]", "no axis 2"),
        ("num_scan_inputs = 2, scan_input_axes = [0, 1]", r"one length, but have \[2, 3\]"),
        ("num_scan_inputs = 2, scan_output_axes = [-3]", "no axis -3"),
        ("num_scan_inputs = 2, scan_output_directions = [2]", "must be 0 or 1"),
    ],
)
def test_bad_scans(options, message):
    model = parsed(f"(float[2, 3] x) => (y) {{ y = Scan (x, x) <{options}, body = f (p, q) => (p) {{}}> }}")
    with pytest.raises(ModelError, match=f"Scan 'y': .*{message}"):
        lanewise.load(model)(noise(2, 3))
