"""A model that lanewise refuses goes to the real LiteRT, unless it is broken or over a limit."""

import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from lanewise import UnsupportedError, litert
from lanewise.api.running import OpenModel
from tests.importers.tflite.test_variables import X, running_sum
from tests.litert.test_interpreter import Twins, convolution
from tests.litert.test_state import call, invoke, two_signatures
from tests.support.availability import require_module
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def bucketized(net, x):
    return net.add("BUCKETIZE", x, options="Bucketize", boundaries=[-1.0, 0.0, 1.0], dtype=np.int32)


def refused():
    net = LiteNet()
    x = net.input(noise(1, 3), dynamic=[0])
    net.signature("run", {"x": x}, {"y": bucketized(net, x)})
    return net


def with_strings():
    net = LiteNet()
    y = net.add("GATHER", x := net.input(noise(2)), np.int32([1]), options="Gather")
    for index in (x, y):
        net.graph.tensors[index].type = net.schema.TensorType.STRING
    return net


@contextmanager
def handing_over(cause="BUCKETIZE"):
    with pytest.warns(UserWarning, match=f"runs on LiteRT, not on lanewise: .*{cause}") as warned:
        yield
    assert len(warned) == 1 and "tests" in warned[0].filename


def refuse_every_call(monkeypatch):
    """As when a size that comes later cannot be compiled."""

    def refuse(*arguments):
        raise UnsupportedError("this size")

    monkeypatch.setattr(OpenModel, "check_and_run", refuse)
    monkeypatch.setattr("lanewise.api.carrying.Carrier.repeat", lambda *arguments: None)


def test_a_refusal_on_allocating_keeps_the_sizes_and_what_was_given_out():
    twins, x = Twins.of(model_content=refused().model(), num_threads=1), noise(4, 3)
    views, runner = twins.both("tensor", 0), twins.ours.get_signature_runner()
    twins.same("resize_tensor_input", 0, x.shape)
    with handing_over():
        twins.same("allocate_tensors")
    for view in views:
        view()[...] = x
    twins.invoke_with({})
    twins.same("get_tensor_details")
    twins.refuse("set_tensor", 0, x[:2])
    assert isinstance(twins.ours, litert.Interpreter)
    np.testing.assert_array_equal(runner(x=x[:2])["y"], np.digitize(x[:2], [-1, 0, 1]))


def test_a_refusal_in_a_runner():
    runner = litert.Interpreter(model_content=refused().model()).get_signature_runner()
    with handing_over():
        np.testing.assert_array_equal(runner(x=X[None])["y"], np.digitize(X[None], [-1, 0, 1]))
    assert runner.get_output_details()["y"]["shape"].tolist() == [1, 3]


def test_inputs_that_are_strings():
    with handing_over("plain numbers"):
        twins = Twins.of(model_content=with_strings().model())
    twins.same("allocate_tensors")
    twins.same("set_tensor", 0, np.array([b"one", b"two"]))
    twins.same("invoke")
    assert twins.same("get_tensor", twins.details()[1][0]["index"]).tolist() == [b"two"]


def test_a_refusal_after_a_resize_keeps_the_other_input(monkeypatch):
    net = LiteNet()
    net.add("ADD", net.input(noise(1, 2), dynamic=[0]), net.input(noise(1, 2)), options="Add")
    twins = Twins.of(model_content=net.model())
    twins.same("allocate_tensors")
    twins.invoke_with({0: noise(1, 2), 1: (kept := noise(1, 2, seed=1))})
    refuse_every_call(monkeypatch)
    twins.ours.resize_tensor_input(0, [3, 2])
    with handing_over("this size"):
        twins.ours.allocate_tensors()
    twins.ours.set_tensor(0, x := noise(3, 2))
    twins.ours.invoke()
    np.testing.assert_array_equal(twins.ours.get_tensor(2), x + kept)


def test_a_refusal_on_invoking_keeps_inputs_and_variable_tensors(monkeypatch):
    net = LiteNet()
    y, _ = running_sum(net, x := net.input(X))
    twins = Twins.of(model_content=net.model(y))
    twins.same("allocate_tensors")
    invoke(twins, {x: X}, [y])
    refuse_every_call(monkeypatch)
    with handing_over("this size"):
        invoke(twins, {}, [y])
    invoke(twins, {x: -X}, [y])


def test_signatures_that_share_variables_go_together_and_from_the_start():
    net = two_signatures()
    third = net.subgraph()
    third.returns(y := bucketized(third, x := third.input(X)))
    net.signature("third", {"x": x}, {"y": y})
    net.file.signatureDefs[-1].subgraphIndex = third.index
    with handing_over("'third'.*BUCKETIZE"):
        twins = Twins.of(model_content=net.model(*net.graph.outputs))
    for key, array in [("other", X[None]), ("third", X), ("main", X[None])]:
        call(twins, key, x=array)


def test_resource_variables_are_never_silently_reset(monkeypatch):
    net = two_signatures()
    runner = litert.Interpreter(model_content=net.model(*net.graph.outputs)).get_signature_runner("main")
    runner(x=X[None])
    refuse_every_call(monkeypatch)
    with pytest.raises(RuntimeError, match=r"this size.*cannot be given the values of .*total"):
        runner(x=X[None])


def test_inner_tensors_can_be_asked_for():
    net = LiteNet()
    net.add("ABS", inner := net.add("NEG", net.input(X)))
    with handing_over("no inner tensors"):
        interpreter = litert.Interpreter(
            model_content=net.model(),
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, X)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(inner), -X)


def test_only_a_refused_model_needs_the_registerers_of_custom_operators():
    resolvers = []
    make = partial(litert.interpreter.InterpreterWithCustomOps, [resolvers.append])
    make(model_content=convolution()).allocate_tensors()
    assert not resolvers
    with handing_over():
        make(model_content=refused().model()).allocate_tensors()
    assert len(resolvers) == 1


def test_what_litert_refuses_too_is_reported_with_both_causes():
    net = LiteNet()
    net.custom("Acme", net.input(X), words=[0])
    with pytest.raises(RuntimeError, match=r"unsupported operators.*Acme.*LiteRT refuses it too.*Acme"):
        litert.Interpreter(model_content=net.model()).allocate_tensors()


@pytest.mark.parametrize("why", ["no peer", "the switch"])
def test_when_nothing_is_handed_over(monkeypatch, why):
    model, usual = refused().model(), convolution()
    if why == "the switch":
        monkeypatch.setenv("LANEWISE_FALLBACK", "error")
    else:
        for name in ("ai_edge_litert", "tflite_runtime"):
            monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(RuntimeError, match="BUCKETIZE") as caught:
        litert.Interpreter(model_content=model).allocate_tensors()
    assert ("pip install ai-edge-litert" in str(caught.value)) == (why == "no peer")
    with pytest.raises(ValueError, match=r"libedgetpu\.so\.1"):
        litert.load_delegate("libedgetpu.so.1")
    with pytest.raises(ValueError, match="accelerator"):
        litert.Interpreter(model_content=usual, experimental_delegates=["accelerator"])
    with pytest.raises(ValueError, match="no inner tensors"):
        litert.Interpreter(model_content=usual, experimental_preserve_all_tensors=True)


def short_weights(net):
    net.graph.tensors[net.constant(X)].shape = [9]


FAULTS = {
    "Limits.tensor_bytes": lambda net: net.tensor([1 << 16, 1 << 16], np.float32),
    "Limits.stride": lambda net: net.add("MAX_POOL_2D", 0, options="Pool2D", strideH=9999),
    "Limits.filter_size": lambda net: net.add("CONV_2D", 0, noise(1, 1, 5000, 1), options="Conv2D"),
    "12 bytes of data": short_weights,
    "no tensor 99": lambda net: net.add("NEG", 99),
    "nothing produces": lambda net: net.add("NEG", net.tensor([3], np.float32)),
    "no subgraph 7": lambda net: net.add("WHILE", 0, options="While", bodySubgraphIndex=7),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_refusal_hides_no_fault(monkeypatch, fault):
    module = require_module("ai_edge_litert.interpreter")
    monkeypatch.setattr(module, "Interpreter", lambda **given: pytest.fail("it was handed over"))
    net = with_strings()
    outputs = net.graph.operators[-1].outputs
    FAULTS[fault](net)
    with pytest.raises(ValueError, match=fault):
        litert.Interpreter(model_content=net.model(*outputs))
