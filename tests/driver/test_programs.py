"""What the driver leaves to Python, and what it keeps in its workspace."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import psutil
import pytest
from numpy.testing import assert_array_equal

import lanewise
from lanewise.compiler.templates import Compiler
from lanewise.executable.frame import LARGE_OUTPUT, Status
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.memory import Workspaces
from lanewise.runtime.stops import StoppedCall
from lanewise.runtime.watching import Watcher
from tests.importers.agreement import assert_same
from tests.support.onnx_models import Net, noise, parsed, runtime_session


@pytest.fixture
def stops(monkeypatch):
    """An item for each time that the driver has stopped before the end of its program."""
    seen, finish = [], StoppedCall.finish

    def counting(call, status):
        seen.extend([status] * (status > Status.WASTEFUL))
        return finish(call, status)

    monkeypatch.setattr(StoppedCall, "finish", counting)
    return seen


@pytest.fixture
def templates(monkeypatch):
    """The subgraph of each that is made."""
    made, make = [], Compiler.template
    monkeypatch.setattr(Compiler, "template", lambda *given: made.append(given[1].subgraph) or make(*given))
    return made


@pytest.fixture
def workspace_sizes(monkeypatch):
    sizes, new = [], Workspaces.new
    monkeypatch.setattr(Workspaces, "new", lambda self, size: sizes.append(size) or new(self, size))
    return sizes


# A loop with a branch on the data and a scan, and then a count.
MIXED = parsed("""(float[n, 4] x, int64 trips) => (float[?, n, 4] rows, int64[2, ?] where)
        <float zero = {0}> {
    last, rows = Loop (trips, "", x) <body = b (int64 i, bool c, a) => (c, e, e) {
        total = ReduceSum <keepdims = 0> (a)
        positive = Greater (total, zero)
        e = If (positive) <
            then_branch = t () => (p) { s = Sin (a) p = Neg (s) },
            else_branch = f () => (q) { q = Abs (a) }>
    }>
    kept = Greater (last, x)
    where = NonZero (kept)
}""")


def mixed_feeds(rows, trips, seed=0):
    return {"x": noise(rows, 4, seed=seed), "trips": np.array(trips)}


def test_a_warm_call_is_one_native_call_whatever_its_shapes_and_data(stops):
    model, oracle = lanewise.load(MIXED, fallback="error"), runtime_session(MIXED)
    for _ in range(3):
        model.run(mixed_feeds(20, 30))
    stops.clear()
    for seed, (rows, trips) in enumerate([(20, 30), (19, 7), (8, 1), (13, 22)]):
        feeds = mixed_feeds(rows, trips, seed)
        assert_same(model.run(feeds), oracle(feeds))
    assert stops == []


def test_threads_share_templates_but_no_tensors():
    model, oracle = lanewise.load(MIXED, 2), runtime_session(MIXED)
    calls = [mixed_feeds(1 + seed * 7 % 90, 1 + seed % 9, seed) for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for feeds, found in zip(calls, pool.map(model.run, calls), strict=True):
            assert_same(found, oracle(feeds))


def branch(first, second, shape="3"):
    return parsed(f"""(float[{shape}] x, bool flag) => (y) <int64[1] six = {{6}}, float[2] w = {{1, 2}}> {{
        y = If (flag) <then_branch = t () => (p) {{ {first} }}, else_branch = e () => (q) {{ {second} }}>
    }}""")


def test_both_sides_of_a_branch_are_compiled_before_either_runs(templates):
    model = lanewise.load(branch("p = Neg (x)", "q = Abs (x)"))
    assert templates == [0, 1] and model.outputs[0].shape == (3,)
    x = noise(3)
    assert_array_equal([model(x, np.array(flag)) for flag in (True, False)], [-x, abs(x)])
    assert templates == [0, 1]


@pytest.mark.parametrize("shape", ["3", "n"])
@pytest.mark.parametrize("bad", ["p = Gather (w, six)", "p = Reshape (x, six)", "p = Gather (x, six)"])
def test_a_side_that_cannot_run_is_an_error_only_when_it_is_taken(bad, shape):
    model, x = lanewise.load(branch(bad, "q = Abs (x)", shape)), noise(3)
    for _ in range(2):
        assert_array_equal(model(x, np.array(False)), abs(x))
        with pytest.raises(lanewise.ModelError, match=r"(Gather|Reshape) 'p'"):
            model(x, np.array(True))


def test_an_unknown_operator_refuses_the_model_unless_a_constant_rules_its_side_out():
    network = branch("p = Unheard (x)", "q = Abs (x)")
    with pytest.raises(lanewise.UnsupportedError, match="Unheard"):
        lanewise.load(network)
    network.graph.input.pop()
    network.graph.initializer.append(onnx.numpy_helper.from_array(np.array(False), "flag"))
    assert_array_equal(lanewise.load(network)(x := noise(3)), abs(x))


def test_a_tensor_that_grows_on_every_trip_needs_few_templates_and_linear_memory(templates, workspace_sizes):
    network = parsed("""(float[4] x, int64 trips) => (float[?] y) {
        y = Loop (trips, "", x) <body = b (i, c, a) => (c, e) { e = Concat <axis = 0> (a, x) }>
    }""")
    assert_array_equal(lanewise.load(network)(x := noise(4), np.array(2000)), np.tile(x, 2001))
    assert len(templates) < 12 and max(workspace_sizes) < 16 * x.nbytes * 2001


def test_dead_tensors_give_their_memory_to_later_ones(workspace_sizes):
    net = Net()
    x = net.input(noise(1 << 14))
    for _ in range(12):
        x = net.Neg(net.Det(net.Reshape(x, np.int64([-1, 1, 1]))))
    with pytest.warns(match="Det"):
        lanewise.load(net.model(), 1)(np.zeros(1 << 14, np.float32))
    assert max(workspace_sizes) <= 8 << 16


def test_a_large_output_is_not_copied_even_if_the_workspace_has_room_for_it(monkeypatch):
    net = Net()
    net.Neg(net.input(noise(4), ["n"]))
    model = lanewise.load(net.model(), 1)
    workspaces = model._loaded()._workspaces
    workspaces.idle.append(workspaces.new(64 * LARGE_OUTPUT))
    monkeypatch.delattr(CallFrame, "array")
    for length in (LARGE_OUTPUT, LARGE_OUTPUT + 1):
        assert_array_equal(model(x := noise(length)), -x)


def test_an_endless_loop_stops_at_the_limit():
    network = parsed("""(float[1] x) => (y) {
        y = Loop ("", "", x) <body = b (i, c, a) => (c, e) { e = Neg (a) }>
    }""")
    with pytest.raises(lanewise.ModelError, match="more than 100000 trips"):
        lanewise.load(network)(noise(1))


def test_strings_pass_through_a_loop_and_old_ones_are_freed():
    network = parsed(
        """(string[2] x, int64 trips) => (string[2] y, string[?, 2] all) {
        y, all = Loop (trips, "", x) <body = b (i, c, string[2] a) => (c, e, a) { e = StringConcat (a, x) }>
    }""",
        opset=20,
    )
    with pytest.warns(match="StringConcat"):
        model = lanewise.load(network)
    y, every = model(np.array(["a", "bc"], object), np.array(40))
    assert y.tolist() == ["a" * 41, "bc" * 41] and every[:, 1].tolist() == ["bc" * n for n in range(1, 41)]

    class Word(str):
        pass

    class Counting(Watcher):
        alive, most = weakref.WeakValueDictionary(), 0

        def fallback(self, part, function, arrays):
            words = [Word(), Word()]
            self.alive.update({id(word): word for word in words})
            self.most = max(self.most, len(self.alive))
            return [np.array(words, object)]

    del network.graph.output[1]
    with pytest.warns(match="StringConcat"):
        loaded, watcher = lanewise.load(network)._loaded(), Counting()
    loaded.run({"x": np.array(["a", "b"], object), "trips": np.array(500)}, watcher)
    assert watcher.most < 50


def test_the_cache_grows_with_the_number_of_parts_and_holds_no_pickle(tmp_path, monkeypatch):
    def stored(count):
        net = Net()
        x = net.input(noise(1), ["n"])
        for _ in range(count):
            x = net.Slice(net.Neg(x), np.int64([0]), net.Cast(net.ReduceMax(net.Abs(x)), to=7))
        onnx.save(net.model(), path := tmp_path / f"{count}.onnx")
        monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / str(count)))
        for _ in range(2):
            assert_array_equal(lanewise.load(path, 1)(np.float32([2, 1, 0])), [2, 1])
        return sum(file.stat().st_size for file in (tmp_path / str(count)).glob("model_*"))

    for name in ("loads", "load", "Unpickler", "dumps"):
        monkeypatch.setattr(f"pickle.{name}", None)
    assert stored(40) < 4.5 * stored(10)


def test_an_output_of_no_declared_type_that_is_a_sequence_is_refused_by_name():
    with pytest.warns(match="SplitToSequence"):
        model = lanewise.load(parsed("(float[3] x) => (y) { y = SplitToSequence (x) }"))
    with pytest.raises(lanewise.UnsupportedError, match="'y' is a sequence"):
        model(noise(3))


@pytest.mark.parametrize(
    "derived", ["d = Cast <to = 1> (n)", "r = Range (zero, n, one) d = Cast <to = 1> (r)"]
)
def test_what_follows_from_shapes_crosses_a_cut_with_no_plan_for_each_size(derived, templates):
    network = parsed(f"""(float[n] x, int64 trips) => (y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        n = Size (x)
        {derived}
        y = Loop (trips, "", x) <body = b (int64 i, bool c, a) => (c, e) {{ e = Add (a, d) }}>
    }}""")
    model, oracle = lanewise.load(network), runtime_session(network)
    for length in [20, *range(3, 60)]:
        feeds = {"x": noise(length), "trips": np.array(2)}
        assert_same(model.run(feeds), oracle(feeds))
    assert len(templates) < 5


def test_a_refused_call_keeps_its_workspace(workspace_sizes):
    net = Net()
    net.Gather(net.Softmax(net.input(x := noise(9, 9))), net.input(np.int64([1])))
    model = lanewise.load(net.model())
    expected, made = model(x, np.int64([1])), len(workspace_sizes)
    with pytest.raises(lanewise.InputError, match="index 9"):
        model(x, np.int64([9]))
    assert_array_equal(model(x, np.int64([1])), expected)
    assert len(workspace_sizes) == made


def test_the_memory_that_a_loop_has_outgrown_is_given_back():
    network = parsed("""(float[262144] x, int64 n) => (y) {
        rows = Loop (n, "") <body = b (i, c) => (c, e) { e = Neg (x) }>
        y = ReduceMax <keepdims = 0> (rows)
    }""")
    model, x, process = lanewise.load(network, 1), noise(262144), psutil.Process()
    model(x, np.array(60))
    before = process.memory_info().rss
    model.close()
    assert before - process.memory_info().rss < 20 << 20


@pytest.mark.parametrize(
    "name", ["tflite_gru_open_length.lite", "scripted_viterbi_loops.onnx", "durations_set_output_length.onnx"]
)
def test_a_real_model_is_one_native_call_once_warm(name, shared, stops):
    model = lanewise.load(path := shared / "field/more" / name, fallback="error")
    arrays = dict(np.load(path.with_suffix(".npz")))
    feeds = {info.name: arrays[info.name] for info in model.inputs}
    for _ in range(3):
        stops.clear()
        assert_same(model.run(feeds), {info.name: arrays[f"expected:{info.name}"] for info in model.outputs})
    assert stops == []


def test_silero_is_one_native_call_at_either_rate(shared, stops):
    path = shared / "field/models/silero_vad.onnx"
    model, oracle = lanewise.load(path, fallback="error"), runtime_session(path)
    for seed in range(3):
        stops.clear()
        for rate, samples in (16000, 576), (8000, 288):
            feeds = {"input": noise(1, samples, seed=seed), "state": noise(2, 1, 128), "sr": np.array(rate)}
            assert_same(model.run(feeds), oracle(feeds))
    assert stops == []
