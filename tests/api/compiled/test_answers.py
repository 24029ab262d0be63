"""A compiled file gives the bits of `load`, and ONNX Runtime's answers, for all that its ranges let in."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import lanewise
from lanewise import InputError, Limits, ModelError
from lanewise.cli.loading import first_run
from lanewise.compiler.templates import Compiler
from tests.api import test_precision as precision
from tests.api.compiled.models import bits, compiled, convolution, with_weights
from tests.api.test_counts import BOXES, CLASSES, head_by_class
from tests.importers.agreement import assert_same
from tests.support.onnx_models import chained_difference, filters, ints, noise, parsed, runtime_session


class Compared:
    def __init__(self, model, folder, shapes=None, **options):
        self.model = lanewise.load_compiled(compiled(model, folder, shapes=shapes, **options), threads=1)
        self._loaded, self._oracle = lanewise.load(model, 1, **options), runtime_session(model)

    def run(self, **feeds):
        """The outputs, once all three agree on them."""
        found = self.model.run(feeds)
        assert bits(found) == bits(self._loaded.run(feeds)), {name: x.shape for name, x in feeds.items()}
        assert_same(found, self._oracle(feeds))
        return found

    def refusal(self, **feeds):
        """The file's message, for a call that `load` refuses too."""
        for model in (self._loaded, self.model):
            with pytest.raises(ModelError) as error:
                model.run(feeds)
        return str(error.value)


def test_a_network_at_every_shape(tmp_path):
    graph = """(float[n,3,h,w] x) => (float[n,8,a,b] map, float[n,5] scores) {
        stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, first)
        gated = Relu (stem)
        mixed = Conv <pads = [1, 1, 1, 1], group = 8> (gated, second)
        pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (mixed)
        map = Resize <mode = "linear"> (pooled, , scales)
        mean = GlobalAveragePool (map)
        flat = Flatten (mean)
        logits = MatMul (flat, head)
        scores = Softmax (logits)
    }"""
    weights = {"first": filters(8, 3, 3, 3), "second": filters(8, 1, 3, 3), "head": filters(8, 5)}
    model = with_weights(graph, scales=np.float32([1, 1, 2, 1.5]), **weights)
    ranges = range(1, 4), range(3, 4), range(1, 14), range(3, 40, 6)
    compared = Compared(model, tmp_path, {"x": ranges})
    found = {compared.run(x=noise(*shape))["map"].shape for shape in product(*ranges)}
    assert {(1, 8, 2, 1), (3, 8, 8, 15)} < found


def test_two_inputs_at_every_pair_of_shapes_that_go_together(tmp_path):
    model = parsed("(float[m,k] a, float[l,n] b) => (float[m,n] y) { [product] y = MatMul (a, b) }")
    rows, depths, columns = range(1, 8), range(1, 5), range(1, 34, 8)
    compared = Compared(model, tmp_path, {"a": (rows, depths), "b": (depths, columns)})
    for m, left, right, n in product(rows, depths, depths, columns):
        if left == right:
            compared.run(a=noise(m, left), b=noise(right, n, seed=1))
        elif m == 2:
            message = compared.refusal(a=noise(m, left), b=noise(right, n))
            assert f"({m}, {left}), ({right}, {n})" in message and "product" in message


def test_of_a_range_with_gaps_the_rest_runs(tmp_path):
    model = with_weights("(float[n] x) => (float[m,3] y) { [fold] y = Reshape (x, to) }", to=ints(-1, 3))
    compared = Compared(model, tmp_path, {"x": [range(1, 20)]})
    for n in range(1, 20):
        if n % 3:
            assert "fold" in compared.refusal(x=noise(n))
        else:
            compared.run(x=noise(n))


def test_a_range_may_start_at_zero(tmp_path):
    graph = "(float[n,2] x) => (float[n,2] y, float[1,1] sum) { y = Neg (x) sum = ReduceSum (y) }"
    compared = Compared(parsed(graph), tmp_path, {"x": (range(4), 2)})
    assert [len(compared.run(x=noise(n, 2))["y"]) for n in (0, 3, 0, 1, 2)] == [0, 3, 0, 1, 2]


@pytest.mark.parametrize("subject", ["ReduceSum <keepdims = 0> (x)", "Size (x)"])
def test_both_sides_of_a_branch(tmp_path, subject):
    model = parsed(f"""(float[n] x) => (float[m] y) <float edge = {{3.5}}> {{
        subject = {subject}
        amount = Cast <to = 1> (subject)
        is_much = Greater (amount, edge)
        side = If (is_much) <
            then_branch = yes () => (float[a] twice) {{ twice = Concat <axis = 0> (x, x) }},
            else_branch = no () => (float[b] least) {{ least = ReduceMin (x) }}>
        y = Tanh (side)
    }}""")
    compared = Compared(model, tmp_path, {"x": [range(1, 9)]})
    doubles = {len(compared.run(x=noise(n) + shift)["y"]) == 2 * n for n in range(1, 9) for shift in (-9, 9)}
    assert doubles == {False, True}


_LOOP = """(float[n] x, int64 trips) => (float[n] total, float[m] history, float[t,n] rows) {
    total, history, rows = Loop (trips, "", x, x) <body = body (int64 i, bool go, float[n] sum, float[k] seen)
    => (bool on, float[n] next, float[l] longer, float[n] row) {
        on = Identity (go)
        row = Tanh (sum)
        next = Add (row, x)
        longer = Concat <axis = 0> (seen, row)
    }>
}"""


def test_a_loop_with_a_tensor_that_grows_and_one_that_it_collects(tmp_path):
    compared = Compared(parsed(_LOOP), tmp_path, {"x": [range(1, 7)]})
    for n, trips in product(range(1, 7), (1, 2, 3, 40)):
        assert len(compared.run(x=noise(n), trips=np.array(trips))["history"]) == n * (trips + 1)
    total, history, rows = compared.model(noise(3), np.array(0))
    assert total.tolist() == history.tolist() == noise(3).tolist() and rows.shape == (0, 3)


def test_a_loop_that_the_data_ends(tmp_path):
    model = parsed("""(float[n] x) => (float[n] y) <float edge = {100}, bool first = {1}> {
        y = Loop ("", first, x) <body = body (int64 i, bool go, float[n] a) => (bool on, float[n] b) {
            b = Add (a, a)
            most = ReduceMax <keepdims = 0> (b)
            on = Less (most, edge)
        }>
    }""")
    compared = Compared(model, tmp_path, {"x": [range(1, 5)]})
    for n, start in product(range(1, 5), (0.001, 1, 60)):
        assert 100 <= compared.run(x=np.full(n, start, np.float32))["y"][0] < 200


def test_the_file_keeps_its_limits(tmp_path):
    compared = Compared(parsed(_LOOP), tmp_path, {"x": [range(1, 7)]}, limits=Limits(nodes=50))
    compared.run(x=noise(2), trips=np.array(50))
    assert "more than 50 trips" in compared.refusal(x=noise(2), trips=np.array(51))


def test_every_count_of_nonzero(tmp_path):
    model = parsed("""(float[n] x) => (float[m] y, int64[m,1] places) {
        kept = Relu (x)
        found = NonZero (kept)
        places = Transpose (found)
        values = GatherND (x, places)
        y = Sqrt (values)
    }""")
    compared = Compared(model, tmp_path, {"x": [range(1, 20)]})
    for n in range(1, 20):
        for count in range(n + 1):
            x = np.random.default_rng(0).permutation(n).astype(np.float32) + (count + 0.5 - n)
            assert len(compared.run(x=x)["y"]) == count


def test_every_count_of_suppression(tmp_path):
    model = parsed("""(float[1,n,4] boxes, float[1,1,n] scores) => (float[1,m,4] y)
    <int64[1] most = {6}, float[1] overlap = {0.5}, float[1] least = {0.5}, int64 column = {2}> {
        found = NonMaxSuppression (boxes, scores, most, overlap, least)
        kept = Gather <axis = 1> (found, column)
        y = Gather <axis = 1> (boxes, kept)
    }""")
    lengths = range(1, 17)
    compared = Compared(model, tmp_path, {"boxes": (1, lengths, 4), "scores": (1, 1, lengths)})
    for n in lengths:
        boxes = np.float32([[0, i // 2 * 2, 1, i // 2 * 2 + 1] for i in range(n)])  # which overlap in pairs
        for passing in range(n + 1):
            scores = np.float32(0.495 + 0.01 * (passing - np.arange(n)))
            (y,) = compared.run(boxes=boxes[None], scores=scores[None, None])["y"]
            assert len(y) == min((passing + 1) // 2, 6)


def test_a_count_for_each_class(tmp_path):
    compared, counts = Compared(head_by_class(), tmp_path), set()
    for seed, offset in enumerate([-9, 9, *[-2] * 10, *[-2.5] * 10]):
        scores = noise(BOXES, CLASSES, seed=seed) + np.float32(offset)
        counts.update(map(len, compared.run(x0=noise(BOXES, 4, seed=seed), x1=scores).values()))
    assert {0, 1, 12} < counts


def test_a_bad_index_is_named_and_the_next_call_runs(tmp_path):
    model = parsed("(float[n] x, int64[2] at) => (float[2] y) { [pick] y = Gather (x, at) }")
    compared = Compared(model, tmp_path, {"x": [range(1, 9)]})
    message = compared.refusal(x=noise(5), at=ints(0, 77))
    assert "pick" in message and "77" in message
    compared.run(x=noise(5), at=ints(4, -5))


def test_ends_of_other_types(tmp_path):
    model = parsed("""(float16[n] x, uint8[n] codes) => (float16[n] y, bool[n] is_odd) <uint8 two = {2}> {
        y = Neg (x)
        rest = Mod (codes, two)
        is_odd = Cast <to = 9> (rest)
    }""")
    compared = Compared(model, tmp_path, {name: [range(1, 6)] for name in ("x", "codes")})
    for n in (1, 5, 5):
        found = compared.run(x=noise(n).astype(np.float16), codes=np.arange(n, dtype=np.uint8))
        assert [array.dtype for array in found.values()] == [np.float16, bool]


@pytest.mark.usefixtures("scaling_host")
@pytest.mark.parametrize(("chosen", "other"), [("fast", "float32"), ("float32", "fast")])
def test_the_precision_is_that_of_the_compilation(tmp_path, monkeypatch, chosen, other):
    monkeypatch.setenv("LANEWISE_PRECISION", other)
    found = lanewise.load_compiled(compiled(precision.MODEL, tmp_path, precision=chosen), 1)(precision.X)
    assert precision.precision_of(found) == chosen
    assert found.tobytes() == lanewise.load(precision.MODEL, 1, precision=chosen)(precision.X).tobytes()


_WIDE = convolution(16)
_WIDE_SHAPES = {"x": (1, 16, range(2, 99, 32), 64)}


@pytest.mark.parametrize(("cut_for", "tried"), [(1, [3]), (4, [1, 2, 7]), ((1, 2, 4), [1, 2, 3, 4, 9])])
def test_any_number_of_threads(tmp_path, cut_for, tried):
    path, oracle = compiled(_WIDE, tmp_path, shapes=_WIDE_SHAPES, threads=cut_for), runtime_session(_WIDE)
    for threads in tried:
        model, loaded = lanewise.load_compiled(path, threads), lanewise.load(_WIDE, threads)
        for height in _WIDE_SHAPES["x"][2]:
            feeds = {"x": noise(1, 16, height, 64)}
            found = model.run(feeds)
            assert bits(found) == bits(loaded.run(feeds))
            assert_same(found, oracle(feeds))


def test_it_takes_the_program_for_the_fewest_threads_that_suffice(tmp_path):
    path = compiled(_WIDE, tmp_path, shapes=_WIDE_SHAPES, threads=(4, 1))
    for threads, cut_for in ((1, 1), (2, 4), (4, 4), (9, 4)):
        model = lanewise.load_compiled(path, threads)
        _, (plan,) = first_run(model, {"x": noise(1, 16, 98, 64)})
        assert (max(step.tasks for step in plan.steps) > 1) == (cut_for > 1)
        assert model._loaded()._calls._shared.threads == min(threads, cut_for)


def test_callers_in_several_threads_keep_apart(tmp_path):
    model = lanewise.load_compiled(compiled(_WIDE, tmp_path, shapes=_WIDE_SHAPES, threads=2), 2)
    inputs = [noise(1, 16, height, 64) for height in _WIDE_SHAPES["x"][2]]
    expected = [model(x).tobytes() for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert [y.tobytes() for y in pool.map(model, inputs * 20)] == expected * 20


@pytest.fixture(scope="module")
def ranged(tmp_path_factory):
    model = convolution(3, "n,{},h,w")
    model.metadata_props.add(key="labels", value="chat, é")
    return compiled(
        model, tmp_path_factory.mktemp("ranged"), shapes={"x": (1, 3, range(4, 18, 4), range(2, 6))}
    )


@pytest.mark.parametrize(
    "shape",
    [(1, 3, 0, 2), (1, 3, 20, 2), (1, 3, 6, 2), (1, 3, 4, 1), (1, 3, 4, 6), (2, 3, 4, 2), (1, 3, 4), ()],
)
def test_a_shape_outside_the_range_or_off_its_step(ranged, shape):
    model = lanewise.load_compiled(ranged, 1)
    stream = model.stream()
    for call in (model, model, stream, stream, lambda x: model.run({"x": x})):
        with pytest.raises(InputError, match="compiled for 1,3,4:16:4,2:5") as error:
            call(np.zeros(shape, np.float32))
        assert f"'x' has shape {shape}" in str(error.value)
        call(noise(1, 3, 16, 5))  # after which a call may skip some checks


def test_the_interface_has_numbers_where_the_range_has_one_and_the_metadata(ranged):
    model = lanewise.load_compiled(ranged)
    assert [(x.name, x.shape, x.dtype) for x in model.inputs] == [("x", (1, 3, "h", "w"), np.float32)]
    assert model.metadata == {"labels": "chat, é"}


def test_an_output_whose_shape_is_known_states_it(tmp_path):
    path = compiled(convolution(3), tmp_path, shapes={"x": (1, 3, 4, 5)})
    assert [info.shape for info in lanewise.load_compiled(path).outputs] == [(1, 3, 4, 5)]


def test_a_profile_counts_for_the_shape_that_it_is_given(ranged):
    model = lanewise.load_compiled(ranged, 1)
    for height in (4, 16):
        steps = model.profile({"x": noise(1, 3, height, 5)})
        assert sum(step.flops for step in steps) == 2 * 3 * 3 * 9 * height * 5


@pytest.mark.parametrize("axes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_crop_whose_edges_the_data_gives(tmp_path, axes):
    graph = f"(float[h,w] x, int64[{axes}] a, int64[{axes}] b) => (y) {{ c = Slice (x, a, b) y = Relu (c) }}"
    compared = Compared(parsed(graph), tmp_path, {"x": (range(1, 900), range(3, 900))})
    random, edges = np.random.default_rng(0), [*range(-12, 13), -(2**31), 2**31 - 1, 2**63 - 1]
    for _ in range(300):
        x = noise(random.integers(1, 10), random.integers(3, 10))
        compared.run(x=x, a=random.choice(edges, axes), b=random.choice(edges, axes))


def test_a_loop_that_shortens_a_tensor_by_differences(tmp_path):
    """Where its extent, an end less a start, could be negative, nothing must be planned."""
    model = parsed("""(float[2,n] x, int64 row) => (y, rows) <int64 three = {3}, int64[1] one = {1}> {
        y, rows = Loop (three, "", x) <body = b (int64 i, bool c, p) => (c, q, r) {
            start = Reshape (i, one)
            end = Shape <start = 1> (x)
            q = Slice (p, start, end, one)
            is_near = Less (row, three)
            picked = If (is_near) <
                then_branch = t () => (u) { u = Gather (q, row) },
                else_branch = f () => (v) { v = Gather (x, one) }>
            r = ReduceSum <keepdims = 0> (picked)
        }>
    }""")
    compared = Compared(model, tmp_path, {"x": (2, range(4, 12))})
    for n, row in product(range(4, 12), (0, 1, 5)):
        assert compared.run(x=noise(2, n), row=np.array(row))["y"].shape == (2, n - 3)


def test_three_inputs_of_one_batch_may_broadcast_and_more_must_agree(tmp_path):
    shapes = {f"x{i}": (range(1, 9), 3) for i in range(12)}
    few = Compared(chained_difference(3), tmp_path, dict(list(shapes.items())[:3]))
    for batches in product((1, 5), repeat=3):
        few.run(**{f"x{i}": noise(n, 3, seed=i) for i, n in enumerate(batches)})
    many = Compared(chained_difference(12), tmp_path, shapes)
    for n in range(1, 9):
        many.run(**(feeds := {name: noise(n, 3, seed=i) for i, name in enumerate(shapes)}))
    with pytest.raises(ModelError, match="extents named 'batch' must be equal"):
        many.model.run(feeds | {"x4": noise(1, 3)})


def test_a_node_that_pins_two_extents_is_named_after_a_few_plans(tmp_path, monkeypatch):
    model = parsed("""(float[h,w] x) => (y) { s = Shape (x) d = Cast <to = 11> (s) [pin] r = Sqrt (d)
        n = Cast <to = 7> (r) y = ConstantOfShape (n) }""")
    made, make = [], Compiler.template
    monkeypatch.setattr(Compiler, "template", lambda *given: made.append(1) or make(*given))
    with pytest.raises(lanewise.UnsupportedError, match="needs one for each size"):
        compiled(model, tmp_path, shapes={"x": (range(1, 100), range(1, 100))})
    assert len(made) < 20
