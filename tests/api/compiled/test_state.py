"""Compiled TFLite models: their state, their signatures and their quantised ends."""

import pickle

import numpy as np
import pytest

import lanewise
from lanewise import InputError
from tests.api.compiled.models import bits, compiled
from tests.api.test_state import assert_refuses_a_call, assert_takes_one_call
from tests.importers.agreement import assert_same
from tests.importers.tflite import test_variables as variables
from tests.importers.tflite.test_recurrent import lstm
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, litert_session

FEEDS = {"t0": noise(3, seed=2)}


@pytest.mark.parametrize(
    "build",
    [
        lambda: lstm(fusedActivationFunction=4)[:1],
        variables.a_delay_line,
        variables.a_computed_start_and_a_constant_assignment,
        variables.a_growing_history,
        variables.quantised_with_two_scales,
        variables.assigned_on_one_side,
        variables.a_handle_through_a_loop,
    ],
)
def test_streams_keep_apart_and_carry_state_until_they_are_reset(tmp_path, build):
    net, *outputs = build()
    source, calls = net.model(*outputs), net.varied_feeds(8)
    model, loaded = lanewise.load_compiled(compiled(source, tmp_path), 1), lanewise.load(source, 1)
    streams = [model.stream(), model.stream()]
    for _ in range(2):
        oracles = [(loaded.stream(), litert_session(source)) for _ in streams]
        for number, feeds in enumerate(calls):
            found, (ours, peer) = streams[number % 2].run(feeds), oracles[number % 2]
            assert bits(found) == bits(ours.run(feeds))
            assert_same(found, peer(feeds))
        for stream in streams:
            stream.reset()


@pytest.fixture(scope="module")
def summing(tmp_path_factory):
    """The file, and the answer to its first call."""
    net = LiteNet()
    x = net.input(noise(3))
    net.initialise(total=noise(3, seed=1))
    y = variables.accumulate(net, net.handle("total"), x)
    return compiled(net.model(y), tmp_path_factory.mktemp("sum")), {f"t{y}": noise(3, seed=1) + FEEDS["t0"]}


def test_without_a_stream_it_takes_one_call_unless_each_starts_afresh(summing):
    path, first = summing
    assert_takes_one_call(lanewise.load_compiled(path), FEEDS, first)
    model = lanewise.load_compiled(path, state="reset")
    for _ in range(3):
        assert_same(model.run(FEEDS), first)
    with pytest.raises(InputError, match="state must be 'reset' or None"):
        lanewise.load_compiled(path, state="keep")


def test_a_pickle_keeps_the_choice_and_whether_the_call_was_made(summing):
    path, first = summing
    model = lanewise.load_compiled(path)
    assert_takes_one_call(pickle.loads(pickle.dumps(model)), FEEDS, first)
    model.run(FEEDS)
    assert_refuses_a_call(pickle.loads(pickle.dumps(model)), FEEDS)
    resetting = pickle.loads(pickle.dumps(lanewise.load_compiled(path, state="reset")))
    for _ in range(2):
        assert_same(resetting.run(FEEDS), first)


def two_signatures():
    """`negate` takes an `x` of any length, and `magnitude` a `v` of 3."""
    net = LiteNet()
    other = net.subgraph()
    x, v = net.input(noise(3), dynamic=[0]), other.input(noise(3))
    other.returns(size := other.add("ABS", v))
    net.signature("negate", {"x": x}, {"y": net.add("NEG", x)})
    net.signature("magnitude", {"v": v}, {"size": size})
    net.file.signatureDefs[-1].subgraphIndex = other.index
    return net.model()


def test_a_signature_gives_its_own_graph_and_names(tmp_path):
    source, x = two_signatures(), noise(3)
    magnitude = compiled(source, tmp_path, "magnitude", signature="magnitude")
    assert bits(lanewise.load_compiled(magnitude).run({"v": x})) == bits({"size": abs(x)})
    negate = compiled(source, tmp_path, "negate", signature="negate", shapes={"x": [range(1, 4)]})
    assert bits(lanewise.load_compiled(negate).run({"x": x[:2]})) == bits({"y": -x[:2]})
    with pytest.raises(InputError, match=r"'other'.*negate"):
        compiled(source, tmp_path, signature="other")


def test_quantised_ends_keep_their_scales(tmp_path):
    net = LiteNet()
    net.add("QUANTIZE", net.input(np.int8([-7, 1, 99]), (0.25, 3)), dtype=np.uint8, grid=(0.5, 100))
    model = lanewise.load_compiled(compiled(net.model(), tmp_path))
    ends = [(x.dtype, x.scale, x.zero_point) for x in model.inputs + model.outputs]
    assert ends == [(np.int8, 0.25, 3), (np.uint8, 0.5, 100)]
    assert model(*net.feeds.values()).tolist() == [95, 99, 148]
