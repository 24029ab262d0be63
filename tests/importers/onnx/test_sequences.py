"""Sequences of tensors, against ONNX Runtime."""

import warnings

import numpy as np
import onnx
import pytest

import lanewise
from lanewise import ModelError
from lanewise.compiler import templates
from lanewise.program.parts import Fallback, parts_of_kind
from lanewise.settings import host_target
from tests.exporting.machines import build, run_sample
from tests.importers.agreement import assert_same
from tests.importers.onnx.test_control import assert_follows, body
from tests.support.graphs import plans_of
from tests.support.onnx_models import noise, parsed, runtime_session


@pytest.mark.parametrize("split", ["(x, sizes)", "(x, two)", "(x)", "<keepdims = 0> (x)"])
def test_sequences_are_native(split):
    model = parsed(f"""(float[5, n] x, int64 i) => (a, b, c, length)
            <int64[3] sizes = {{1, 1, 3}}, int64 two = {{2}}, int64 last = {{-1}}> {{
        s = SplitToSequence {split}
        piece = SequenceAt (s, i)
        a = Neg (piece)
        t = SequenceInsert (s, a, last)
        u = SequenceErase (t, two)
        v = SequenceErase (u)
        b = ConcatFromSequence <axis = 0> (v)
        empty = SequenceEmpty ()
        one = SequenceInsert (empty, b)
        again = SequenceAt (one, last)
        pair = SequenceConstruct (b, again)
        c = ConcatFromSequence <axis = -1, new_axis = 1> (pair)
        length = SequenceLength (u)
    }}""")
    assert_follows(model, {"x": noise(5, 3), "i": np.array(0)}, {"x": noise(5, 4), "i": np.array(-1)})
    with pytest.raises(ModelError, match=r"SequenceAt 'piece': there is no position \[5\]"):
        lanewise.load(model)(noise(5, 3), np.array(5))


def test_a_sequence_of_another_type_falls_back():
    model = parsed("""(double[4] x) => (double[?] y) <int64 two = {2}> {
        s = SplitToSequence (x)
        y = SequenceAt (s, two)
    }""")
    assert_follows(model, {"x": noise(4).astype(float)}, fallbacks=["SequenceAt on float64"])


NUMBERS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}, int64 five = {5},
    int64[1] front = {0}, int64[1] second = {1}, float nought = {0}>"""
EMPTY, WITH_ITEMS = "s = SequenceEmpty ()", "first = Gather (x, last)  s = SequenceConstruct (first, first)"
ROW = "row = Gather (x, i)"
# The first i columns of a row.
RAGGED = f"{ROW}  end = Unsqueeze (i, front)  cut = Slice (row, front, end, second)"
POSITIVE = "total = ReduceSum <keepdims = 0> (row)  positive = Greater (total, nought)"
STACK = "y = ConcatFromSequence <axis = 0, new_axis = 1> (all)"


def looped(start, trip, end, outputs="y", trips="n"):
    """`start` makes the sequence s, a trip makes t of u, and `end` reads all."""
    return parsed(f"""(float[m, 2, 3] x, int64 n, int64 place) => ({outputs}) {NUMBERS} {{
        {start}
        all = Loop ({trips}, , s) <body = b (int64 i, bool c, seq(float[]) u) => (bool c, seq(float[]) t) {{
            {trip}
        }}>
        {end}
    }}""")


def calls(*trips, place=0):
    return [{"x": noise(n + 1, 2, 3, seed=n), "n": np.array(n), "place": np.array(place)} for n in trips]


def either(output, first, second):
    """A side gives the result of its last node, whose name is one letter."""
    sides = [f"g () => (seq(float[]) {side.split(' = ')[-2][-1]}) {{ {side} }}" for side in (first, second)]
    return f"{output} = If (positive) <then_branch = {sides[0]}, else_branch = {sides[1]}>"


TRIPS = {
    "once": f"{ROW}  t = SequenceInsert (u, row)",
    "twice": f"{ROW}  v = SequenceInsert (u, row)  a = Neg (row)  t = SequenceInsert (v, a)",
    "at its length": f"{ROW}  size = SequenceLength (u)  t = SequenceInsert (u, row, size)",
    "in a branch": f"{ROW}  {POSITIVE}  " + either("t", "p = SequenceInsert (u, row)", "q = Identity (u)"),
    "in an inner loop": """t = Loop (i, , u)
        <body = d (int64 j, bool e, seq(float[]) v) => (e, seq(float[]) w)
        { row = Gather (x, j)  w = SequenceInsert (v, row) }>""",
    "anew": f"{ROW}  a = SequenceAt (u, last)  t = SequenceConstruct (row, a, row)",
    "from the last": f"{ROW}  a = SequenceAt (u, last)  sum = Add (a, row)  t = SequenceInsert (u, sum)",
    "from one of this trip": f"""{ROW}  v = SequenceInsert (u, row)  at = Add (i, two)
        a = SequenceAt (v, at)  sum = Add (a, a)  t = SequenceInsert (v, sum)""",
    "from all": """a = ConcatFromSequence <axis = 1, new_axis = 1> (u)
        top = ReduceMean <axes = [1], keepdims = 0> (a)  t = SequenceInsert (u, top)""",
}


@pytest.mark.parametrize("trip", TRIPS)
def test_a_loop_carries_a_sequence(trip):
    end = f"{STACK}  z = SequenceAt (all, place)  length = SequenceLength (all)"
    model = looped(WITH_ITEMS, TRIPS[trip], end, "y, z, length")
    assert_follows(model, *calls(5, 0, place=-1), *calls(4, place=1))


@pytest.mark.parametrize("start", [EMPTY, WITH_ITEMS])
def test_joins_along_every_axis(start):
    ways = [(0, 0), (1, 0), (-2, 0), (0, 1), (1, 1), (-1, 1)]
    end = [
        f"y{i} = ConcatFromSequence <axis = {a}, new_axis = {new}> (all)" for i, (a, new) in enumerate(ways)
    ]
    model = looped(start, TRIPS["once"], " ".join(end), ", ".join(f"y{i}" for i in range(len(ways))))
    assert_follows(model, *calls(3, 1))


def test_ragged_items_are_joined_and_read():
    end = "y = ConcatFromSequence <axis = -1> (all)  z = SequenceAt (all, place)"
    model = looped(EMPTY, f"{RAGGED}  t = SequenceInsert (u, cut)", end, "y, z")
    assert_follows(model, *calls(5, 1), *calls(4, place=2))


def test_items_of_any_rank_are_read():
    trip = f"""{ROW}  {POSITIVE}  v = SequenceInsert (u, total)  w = SequenceInsert (v, x)
        deep = Unsqueeze (row, axes)  t = SequenceInsert (w, deep)"""
    start = "s = SplitToSequence (x)  axes = Constant <value_ints = [0, 1, 2, 3, 4, 5, 6, 8]> ()"
    model = looped(start, trip, "y = SequenceAt (all, place)")
    assert_follows(model, *[calls(2, place=place)[0] for place in (-1, 1, 3, 4, 6)])


def test_items_that_do_not_join_are_an_error_only_if_they_are_joined():
    end = """positive = Greater (place, zero)  y = If (positive) <
        then_branch = g () => (z) { z = ConcatFromSequence <axis = 0> (all) },
        else_branch = h () => (o) { o = Neg (x) }>"""
    model = looped(EMPTY, f"{RAGGED}  t = SequenceInsert (u, cut)", end)
    assert_follows(model, *calls(4), *calls(1, place=1))
    with pytest.raises(ModelError, match=r"ConcatFromSequence 'z': .* do not join along axis 0"):
        lanewise.load(model).run(*calls(4, place=1))


@pytest.mark.parametrize(
    ("end", "feeds", "message"),
    [
        (STACK, calls(0), "the sequence is empty"),
        ("y = SequenceAt (all, place)", calls(0), r"no position \[0\] in a sequence of 0"),
        ("y = SequenceAt (all, place)", calls(3, place=3), r"no position \[3\] in a sequence of 3"),
        ("y = SequenceAt (all, place)", calls(3, place=-4), r"no position \[-4\] in a sequence of 3"),
        ("y = ConcatFromSequence <axis = 2> (all)", calls(3), "do not join along axis 2"),
    ],
)
def test_bad_reads(end, feeds, message):
    loaded = lanewise.load(looped(EMPTY, TRIPS["once"], end))
    with pytest.raises(ModelError, match=f"'y': .*{message}"):
        loaded.run(*feeds)


@pytest.mark.parametrize("condition", ["Greater (n, two)", "Greater (size, five)"])
@pytest.mark.parametrize(
    "sides",
    [
        ("p = SequenceInsert (s, first)", "q = Identity (s)"),
        ("p = SequenceErase (s)", "r = Neg (first)  q = SequenceInsert (s, r, zero)"),
        ("p = SplitToSequence <keepdims=0> (x)", "e = SequenceEmpty ()  q = SequenceInsert (e, first)"),
    ],
)
def test_a_sequence_comes_out_of_a_branch(condition, sides):
    model = parsed(f"""(float[m, 2, 3] x, int64 n, int64 place) => (y, z) {NUMBERS} {{
        {WITH_ITEMS}  shape = Shape (x)  size = Gather (shape, zero)  positive = {condition}
        {either("all", *sides)}
        {STACK}  z = SequenceAt (all, last)
    }}""")
    assert_follows(model, *calls(6, 1))


@pytest.mark.parametrize(
    "trip",
    [
        f"{ROW}  t = SequenceInsert (u, row, zero)",
        f"{ROW}  v = SequenceErase (u, zero)  t = SequenceInsert (v, row)",
        f"{ROW}  {POSITIVE}  " + either("t", "p = SequenceInsert (u, row)", "q = SequenceConstruct (row)"),
        f"{ROW}  v = SequenceErase (u)  size = SequenceLength (v)  t = SequenceInsert (v, row, size)",
    ],
)
def test_other_changes_in_a_loop_fall_back(trip):
    model, (feeds,) = looped(WITH_ITEMS, trip, STACK), calls(5)
    with pytest.warns(UserWarning, match="SequenceInsert"):
        assert_same(lanewise.load(model).run(feeds), runtime_session(model)(feeds))


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("bool", noise(4, 2) > 0),
        ("int8", np.arange(8, dtype=np.int8).reshape(4, 2)),
        ("int64", np.arange(8).reshape(4, 2) + 2**60),
        ("double", noise(4, 2).astype(float)),
        ("string", np.array(list("abcdefgh"), object).reshape(4, 2)),
    ],
)
@pytest.mark.filterwarnings("ignore:these operators run slowly")
def test_a_loop_carries_items_of_each_type(name, x):
    kind = f"seq({name}[])"
    model = parsed(f"""({name}[4, 2] x, int64 n) => ({name}[?] y, {name}[?] z) {NUMBERS} {{
        first = Gather (x, last)  s = SequenceConstruct (first)
        all = Loop (n, , s) <body = b (int64 i, bool c, {kind} u) => (bool c, {kind} t) {{ {TRIPS["once"]} }}>
        y = ConcatFromSequence <axis = 0> (all)  z = SequenceAt (all, two)
    }}""")
    assert any(parts_of_kind(Fallback, body(model))) == (name in ("double", "string"))
    feeds = {"x": x, "n": np.array(3)}
    found = lanewise.load(model).run(feeds)
    np.testing.assert_array_equal(found["y"], x[[3, 0, 1, 2]].ravel(), strict=True)
    np.testing.assert_array_equal(found["z"], x[1], strict=True)


def test_a_long_loop_that_reads_sequences_needs_few_templates(monkeypatch, empty_cache):
    made, make = [], templates.Compiler.template
    monkeypatch.setattr(templates.Compiler, "template", lambda *given: made.append(1) or make(*given))
    trip = TRIPS["from the last"].replace(ROW, "row = SequenceAt (rows, i)")
    model = looped(f"{WITH_ITEMS}  rows = SplitToSequence <keepdims = 0> (x)", trip, STACK)
    (feeds,) = calls(1000)
    assert_same(lanewise.load(model).run(feeds), runtime_session(model)(feeds))
    assert len(made) < 20


def test_appending_an_item_adds_no_step():
    model = looped(EMPTY, "a = Exp (x)  t = SequenceInsert (u, a)", STACK)
    _, *trips, _ = plans_of(lanewise.load(model), *calls(3))
    assert [len(plan.steps) for plan in trips] == [1, 1, 1]


def test_a_loop_of_a_constant_length_is_exported(tmp_path):
    model, (feeds,) = looped(WITH_ITEMS, TRIPS["twice"], STACK, trips="five"), calls(5)
    target, expected = host_target().name, list(runtime_session(model)(feeds).values())
    code, _, main = lanewise.export(model, tmp_path, target=target, shapes={"x": (6, 2, 3)})
    program = [build(target, tmp_path / "program", main, code)]
    np.testing.assert_array_equal(run_sample(program, tmp_path, feeds.values(), expected), expected)


def test_a_scripted_viterbi_decoder_is_native(shared):
    model = onnx.load(shared / "field" / "more" / "scripted_viterbi_loops.onnx")
    assert_follows(model, *[{"x": noise(length, 10)} for length in (9, 1, 40)])


@pytest.mark.parametrize(("dtype", "falls_back"), [("float", False), ("double", True)])
def test_a_split_into_ones_drops_the_axis_as_pytorchs_unbind_means(dtype, falls_back):
    erase = "t = Loop (one, , s) <body = b (int64 i, bool c, u) => (c, v) { v = SequenceErase (u) }>"
    model = parsed(f"""({dtype}[n, 4] x) => (y) <int64 one = {{1}}> {{
        s = SplitToSequence <keepdims = 0> (x, one)
        {erase if falls_back else "t = Identity (s)"}
        y = SequenceAt (t, one)
    }}""")
    x = noise(3, 4).astype(np.float64 if falls_back else np.float32)
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(lanewise.load(model)(x), x[1], strict=True)


@pytest.mark.parametrize("split", ["<keepdims = 0> (x)", "<axis = 0> (x, two)"])
def test_an_even_split_that_is_handed_on_needs_no_plan_for_each_length(split, monkeypatch):
    model = parsed(f"""(float[n, 4] x, int64 k) => (a, b, c, d) <int64 two = {{2}}, int64 last = {{-1}}> {{
        s = SplitToSequence {split}
        row = SequenceAt (s, last)
        t = Loop (k, , s) <body = b (int64 i, bool g, u) => (g, v) {{ v = SequenceInsert (u, row) }}>
        a = ConcatFromSequence <axis = 1, new_axis = 1> (t)
        b = ConcatFromSequence <axis = -1> (t)
        c = SequenceLength (t)
        d = SequenceAt (t, two)
    }}""")
    made, make = [], templates.Compiler.template
    monkeypatch.setattr(templates.Compiler, "template", lambda *given: made.append(1) or make(*given))
    loaded, oracle = lanewise.load(model, fallback="error"), runtime_session(model)
    for length in range(40, 80, 2):
        feeds = {"x": noise(length, 4), "k": np.array(2)}
        assert_same(loaded.run(feeds), oracle(feeds))
    assert len(made) < 12
