"""Our `Interpreter` keeps and resets variables when LiteRT's does."""

import numpy as np
import pytest

from lanewise import litert
from tests.importers.tflite.test_variables import X, accumulate, is_positive, plus, running_sum
from tests.litert.test_interpreter import Twins, assert_close
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet


def two_signatures():
    """Each adds to one resource variable, and to a variable tensor of its own."""
    net = LiteNet()
    start, other = net.initialise(total=X), net.subgraph()
    other.add("CALL_ONCE", outputs=0, options="CallOnce", initSubgraphIndex=start.index)
    for key, graph, index in (("main", net, 0), ("other", other, other.index)):
        x = graph.input(X[None], dynamic=[0])
        row = graph.add("SUM", x, np.int32([0]), options="Reducer")
        own = running_sum(graph, row)[0]
        graph.returns(shared := accumulate(graph, graph.handle("total"), row), own)
        net.signature(key, {"x": x}, {"shared": shared, "own": own})
        net.file.signatureDefs[-1].subgraphIndex = index
    return net


def call(twins, key, **arrays):
    ours, theirs = Twins(*twins.both("get_signature_runner", key)).both("__call__", **arrays)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, err_msg=f"{key} {name}")


def invoke(twins, arrays, outputs):
    for index, array in arrays.items():
        twins.same("set_tensor", index, array)
    twins.same("invoke")
    for index in outputs:
        np.testing.assert_allclose(*twins.both("get_tensor", index), atol=1e-5)


def test_what_resets_variable_tensors_and_that_nothing_resets_resource_variables():
    net = two_signatures()
    (x,), outputs = net.graph.inputs, net.graph.outputs
    twins = Twins.of(model_content=net.model(*outputs))
    twins.same("allocate_tensors")

    def use_both(rows=1, other_rows=1):
        for _ in range(2):
            call(twins, "other", x=np.tile(X, (other_rows, 1)))
            invoke(twins, {x: np.tile(-X / 2, (rows, 1))}, outputs)

    use_both()
    twins.same("allocate_tensors")
    use_both()
    twins.same("reset_all_variables")
    use_both()
    for rows in (1, 2, 3):
        twins.same("resize_tensor_input", x, [rows, 3])
        twins.same("allocate_tensors")
        use_both(rows)
    use_both(3, other_rows=2)
    call(twins, "main", x=X[None])


def writer_and_reader(dtype=np.float32):
    net = LiteNet()
    x, reader = net.input(X), net.subgraph()
    net.assign(net.handle("last"), x)
    net.signature("write", {"x": x}, {"y": (y := net.add("NEG", x))})
    last, given = reader.read(reader.handle("last"), dtype=dtype), reader.input(X.astype(dtype))
    reader.returns(total := reader.add("ADD", last, given, dtype=dtype))
    net.signature("read", {"x": given}, {"y": total})
    net.file.signatureDefs[-1].subgraphIndex = reader.index
    return net.model(y)


def test_one_signature_reads_what_another_assigns():
    twins = Twins.of(model_content=writer_and_reader())
    for factor in (1, 2):
        call(twins, "write", x=X * factor)
        call(twins, "read", x=X)


def test_signatures_must_agree_on_a_variables_type():
    interpreter = litert.Interpreter(model_content=writer_and_reader(np.int32))
    interpreter.get_signature_runner("write")(x=X)
    with pytest.raises(RuntimeError, match="'last' is both float32 and int32"):
        interpreter.get_signature_runner("read")(x=X.astype(np.int32))


def test_a_variable_tensor_that_is_an_input():
    net = LiteNet()
    x = net.input(X)
    y, total = running_sum(net, x)
    net.graph.inputs.append(total)
    twins = Twins.of(model_content=net.model(y))
    twins.same("allocate_tensors")
    for given in ({}, {}, {total: X * 5}, {}):
        invoke(twins, {x: X} | given, [y, total])
    twins.same("reset_all_variables")
    invoke(twins, {x: X}, [y, total])


def test_finding_an_outputs_shape_does_not_advance_the_state():
    net = LiteNet()
    net.initialise(total=X)
    x = net.input(X)
    total = accumulate(net, net.handle("total"), plus(net, x, np.float32(1)))
    first, second = net.subgraph(), net.subgraph()
    first.returns(first.add("NEG", first.input(X))), second.returns(second.add("ABS", second.input(X)))
    indices = {"thenSubgraphIndex": first.index, "elseSubgraphIndex": second.index}
    y = net.add("IF", is_positive(net, x), total, options="If", **indices)
    twins = Twins.of(model_content=net.model(y))
    twins.same("allocate_tensors")
    assert twins.ours.get_output_details()[0]["shape"].tolist() == [3]
    for _ in range(2):
        invoke(twins, {x: X}, [y])


@pytest.mark.parametrize("name", ["dtln_int8_lstm", "microwakeword_okay_nabu", "tflite_stream_variables"])
def test_streaming_models(shared, name):
    twins = Twins.of(model_path=shared / f"field/more/{name}.lite")
    twins.same("allocate_tensors")
    (x,), (y,) = twins.details()
    random = np.random.default_rng(0)
    for number in range(20):
        if number == 10:
            twins.same("reset_all_variables")
        array = random.uniform(-128, -64, x["shape"]) if x["quantization"][0] else random.random(x["shape"])
        twins.same("set_tensor", x["index"], array.astype(x["dtype"]))
        twins.same("invoke")
        assert_close(*twins.both("get_tensor", y["index"]), y)


def test_a_signature_takes_the_shape_that_another_has_given_a_variable():
    net = LiteNet()
    start, other = net.initialise(memory=np.zeros((2, 3), np.float32)), net.subgraph()
    net.assign(net.handle("memory"), x := net.input(noise(2, 3), dynamic=[0]))
    net.signature("store", {"x": x}, {"y": (y := net.add("NEG", x))})
    other.add("CALL_ONCE", outputs=0, options="CallOnce", initSubgraphIndex=start.index)
    x = other.input(noise(2, 3), dynamic=[0])
    other.returns(total := other.add("ADD", other.read(other.handle("memory")), x))
    net.signature("add", {"x": x}, {"y": total})
    net.file.signatureDefs[-1].subgraphIndex = other.index
    interpreter = litert.Interpreter(model_content=net.model(y))
    for rows in (5, 7, 2):
        interpreter.get_signature_runner("store")(x=(x := noise(rows, 3)))
        np.testing.assert_array_equal(interpreter.get_signature_runner("add")(x=x)["y"], 2 * x)
