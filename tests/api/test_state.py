"""Streams of a model with state. Without one it takes one call, unless every call is to start afresh."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise
from lanewise.api.pickling import pickle_arguments
from tests.importers.agreement import assert_same, assert_streams_match_litert
from tests.importers.tflite.test_recurrent import lstm
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, litert_session


@pytest.fixture(scope="module")
def net():
    return lstm(fusedActivationFunction=4)[0]


@pytest.fixture(scope="module")
def from_zero(net):
    return litert_session(net.model())(net.feeds)


def assert_refuses_a_call(model, feeds):
    with pytest.raises(lanewise.InputError, match='state="reset"'):
        model.run(feeds)


def assert_takes_one_call(model, feeds, expected):
    assert_same(model.run(feeds), expected)
    for _ in range(2):
        assert_refuses_a_call(model, feeds)


def test_a_second_call_is_refused_whether_or_not_the_model_was_cached(net, from_zero, tmp_path, monkeypatch):
    (path := tmp_path / "lstm.tflite").write_bytes(net.model())
    assert_takes_one_call(lanewise.load(path), net.feeds, from_zero)
    monkeypatch.delattr("lanewise.api.origin.parse_model")
    assert_takes_one_call(lanewise.load(path), net.feeds, from_zero)
    model = lanewise.load(path, state="reset")
    for _ in range(3):
        assert_same(model.run(net.feeds), from_zero)


def test_a_refused_call_and_a_profile_do_not_count(net, from_zero):
    model = lanewise.load(net.model())
    with pytest.raises(lanewise.InputError, match="is missing"):
        model.run({})
    assert model.profile(net.feeds)
    assert_takes_one_call(model, net.feeds, from_zero)


def test_one_of_several_simultaneous_calls_returns(net):
    model, barrier = lanewise.load(net.model()), threading.Barrier(4)

    def call():
        barrier.wait()
        return model.run(net.feeds)

    with ThreadPoolExecutor(4) as pool:
        errors = [future.exception() for future in [pool.submit(call) for _ in range(4)]]
    assert sorted(type(error).__name__ for error in errors) == ["InputError"] * 3 + ["NoneType"]


def test_a_pickle_keeps_the_choice_and_whether_the_call_was_made(net, from_zero):
    model = lanewise.load(net.model())
    before = pickle.dumps(model)
    model.run(net.feeds)
    assert_refuses_a_call(pickle.loads(pickle.dumps(model)), net.feeds)
    assert_takes_one_call(pickle.loads(before), net.feeds, from_zero)
    resetting = pickle.loads(pickle.dumps(lanewise.load(net.model(), state="reset")))
    for _ in range(2):
        assert_same(resetting.run(net.feeds), from_zero)


def test_a_pickle_of_version_1_resets(net, from_zero):
    _, files, options, *_ = pickle_arguments(lanewise.load(net.model())._loaded())
    del options["state"]
    model = pickle.loads(pickle.dumps(lanewise._unpickle(1, files, options)))
    for _ in range(2):
        assert_same(model.run(net.feeds), from_zero)


@pytest.mark.parametrize("state", ["carry", "", True, np.zeros(2)])
def test_a_bad_choice(net, state):
    with pytest.raises(lanewise.InputError, match="state must be 'reset' or None"):
        lanewise.load(net.model(), state=state)


def test_only_the_chosen_signature_counts():
    net, _ = lstm()
    plain = net.subgraph()
    x = plain.input(noise(3))
    plain.returns(y := plain.add("ABS", x))
    net.signature("stream", {"x": 0}, {"y": net.graph.operators[-1].outputs[0]})
    net.signature("plain", {"x": x}, {"y": y})
    net.file.signatureDefs[-1].subgraphIndex = plain.index
    stream, feeds = lanewise.load(net.model(), signature="stream"), {"x": net.feeds["t0"]}
    stream.run(feeds)
    assert_refuses_a_call(stream, feeds)
    model = lanewise.load(net.model(), signature="plain")
    for _ in range(2):
        np.testing.assert_array_equal(model(noise(3)), abs(noise(3)))


def test_a_stream_carries_state_until_it_is_reset(net, from_zero):
    model, peer = lanewise.load(net.model()), litert_session(net.model())
    stream = model.stream()
    assert (stream.inputs, stream.outputs) == (model.inputs, model.outputs)
    for _ in range(2):
        assert_same(stream.run(net.feeds), peer(net.feeds))
    with pytest.raises(lanewise.InputError):
        stream(noise(2))
    np.testing.assert_allclose(stream(*net.feeds.values()), *peer(net.feeds).values(), atol=1e-5)
    stream.reset()
    assert_same(stream.run(net.feeds), from_zero)
    assert_takes_one_call(model, net.feeds, from_zero)


def test_streams_in_threads_keep_apart(net):
    model, calls = lanewise.load(net.model()), net.varied_feeds(50)

    def last_result(_):
        stream = model.stream()
        return [stream.run(feeds) for feeds in calls][-1]

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(last_result, range(4)):
            np.testing.assert_equal(found, last_result(None))


def test_a_cached_model_streams_without_its_graph(net, tmp_path, monkeypatch):
    (path := tmp_path / "lstm.tflite").write_bytes(net.model())
    lanewise.load(path, fallback="error")
    monkeypatch.delattr("lanewise.api.origin.parse_model")
    assert_streams_match_litert(path, net.varied_feeds(6))


def test_a_stream_is_not_copied_and_ends_with_its_model(net):
    with lanewise.load(net.model()) as model:
        stream = model.stream()
        with pytest.raises(TypeError, match="make another from its model"):
            pickle.dumps(stream)
    with pytest.raises(lanewise.LanewiseError, match="closed"):
        stream.run(net.feeds)


def test_an_output_that_grows_with_the_state_has_no_fixed_shape():
    net, x = LiteNet(), noise(2, 3)
    net.initialise(v=x[:1])
    y = net.add(
        "CONCATENATION", net.read(v := net.handle("v")), net.input(x), options="Concatenation", axis=0
    )
    net.graph.tensors[y].shape, net.graph.tensors[y].shapeSignature = [1, 3], [-1, 3]
    net.assign(v, y)
    stream = lanewise.load(net.model(y)).stream()
    assert [len(stream(x)) for _ in range(3)] == [3, 5, 7] and stream.outputs[0].shape == (None, 3)
