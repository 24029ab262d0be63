"""Resource variables and variable tensors, in streams of calls against LiteRT."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_same, assert_streams_match_litert
from tests.importers.tflite.test_calls import composite
from tests.support.onnx_models import filters, noise
from tests.support.tflite_models import LiteNet

X = noise(3)
_FINE, _COARSE = {"dtype": np.int8, "grid": (0.25, 3)}, {"dtype": np.int8, "grid": (0.5, -7)}


def plus(net, a, b):
    return net.add("ADD", a, b, options="Add")


def accumulate(net, handle, x):
    net.assign(handle, total := plus(net, net.read(handle), x))
    return total


def is_positive(net, x):
    return net.add("GREATER", net.add("SUM", x, np.int32([0]), options="Reducer"), np.float32(0), dtype=bool)


def branch(net, condition, first, second, *inputs, **options):
    indices = {"thenSubgraphIndex": first.index, "elseSubgraphIndex": second.index}
    return net.add("IF", condition, *inputs, options="If", **indices, **options)


def loop(net, test, body, *inputs):
    indices = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    return net.add("WHILE", *inputs, options="While", outputs=len(inputs), **indices)


def with_total():
    net = LiteNet()
    net.initialise(total=noise(3, seed=1))
    return net, net.input(X)


def reads_around_an_assignment():
    net, x = with_total()
    before = net.read(net.handle("total"))
    accumulate(net, net.handle("total"), x)
    return net, before, net.read(net.handle("total"))


def one_name_in_two_containers():
    net, x = with_total()
    net.assign(net.handle("total", container="other"), x)
    total = accumulate(net, net.handle("total"), x)
    return net, total, net.read(net.handle("total", container="other"))


def a_delay_line():
    """Its state is the caller's input, an output, and another variable."""
    net = LiteNet()
    net.initialise(a=X, b=X + 1, c=X + 2)
    a, b, c = map(net.handle, "abc")
    x, first, second, third = net.input(X), net.read(a), net.read(b), net.read(c)
    for handle, value in ((a, x), (b, first), (c, first)):
        net.assign(handle, value)
    return net, first, second, third


def a_computed_start_and_a_constant_assignment():
    net = LiteNet()
    start = net.initialise()
    start.assign(start.handle("a"), start.add("EXP", X))
    start.assign(start.handle("b"), plus(start, start.read(start.handle("a")), X))
    y = plus(net, net.read(net.handle("b")), net.input(X))
    net.assign(net.handle("b"), X)
    return net, y


def a_growing_history():
    net = LiteNet()
    net.initialise(history=X)
    joined = net.add("CONCATENATION", net.read(net.handle("history")), net.input(X), options="Concatenation")
    net.assign(net.handle("history"), joined)
    return net, joined


def an_integer_counter():
    net = LiteNet()
    net.initialise(count=np.int32([2**24]))
    count = net.add("ADD", net.read(net.handle("count"), dtype=np.int32), np.int32([1]), dtype=np.int32)
    net.assign(net.handle("count"), count)
    return net, count, net.add("ABS", net.input(X))


def quantised_with_two_scales():
    net = LiteNet()
    net.initialise(last=np.int8([5, -100, 127]))
    y = net.add("DEQUANTIZE", net.read(net.handle("last"), **_COARSE))
    net.assign(net.handle("last"), net.add("QUANTIZE", net.input(X), **_FINE))
    return net, y


def assigned_on_one_side():
    net, x = with_total()
    first, second = net.subgraph(), net.subgraph()
    accumulate(first, first.handle("total"), first.input(X))
    second.input(X)
    first.returns(), second.returns()
    branch(net, is_positive(net, x), first, second, x, outputs=0)
    return net, net.read(net.handle("total"))


def a_handle_through_a_branch():
    net, x = with_total()
    first, second = net.subgraph(), net.subgraph()
    handle, y = first.handle_input(), first.input(X)
    first.returns(accumulate(first, handle, y), handle)
    handle, y = second.handle_input(), second.input(X)
    second.returns(second.read(handle), second.handle("total"))
    y, handle = branch(net, is_positive(net, x), first, second, net.handle("total"), x, outputs=2)
    return net, y, net.read(net.as_handle(handle))


def a_handle_through_a_loop():
    """The condition counts its own runs, and the body has a branch."""
    net = LiteNet()
    net.initialise(total=X, tests=np.float32([0]))
    test, body, first, second = [net.subgraph() for _ in range(4)]
    count, _, _ = test.input(X[:1]), test.handle_input(), test.input(X)
    accumulate(test, test.handle("tests"), np.float32([1]))
    test.returns(test.add("LESS", count, np.float32([3]), dtype=bool))
    first.returns(accumulate(first, first.handle_input(), first.input(X)))
    second.handle_input(), second.returns(second.add("NEG", second.input(X)))
    count, handle, x = body.input(X[:1]), body.handle_input(), body.input(X)
    y = branch(body, is_positive(body, x), first, second, handle, x)
    body.returns(plus(body, count, np.float32([1])), handle, y)
    _, handle, y = loop(net, test, body, np.float32([0]), net.handle("total"), net.input(X))
    return net, y, net.read(net.as_handle(handle)), net.read(net.handle("tests"))


def a_loop_that_carries_only_a_variable():
    net, x = with_total()
    test, body = net.subgraph(), net.subgraph()
    test.input(X), test.returns(is_positive(test, test.read(test.handle("total"))))
    body.returns(body.input(X))
    accumulate(body, body.handle("total"), np.float32([-0.25]))
    accumulate(net, net.handle("total"), net.add("ABS", x))
    loop(net, test, body, x)
    return net, net.read(net.handle("total"))


def a_composite_called_twice():
    net, x = with_total()
    inner = net.subgraph()
    inner.returns(accumulate(inner, inner.handle_input(), inner.input(X)))
    y = composite(net, inner.index, net.handle("total"), x)
    return net, y, composite(net, inner.index, net.handle("total"), net.add("TANH", y))


def running_sum(net, x):
    """In a variable tensor, which an operator writes as its output."""
    total = net.variable((3,))
    y = plus(net, x, total)
    net.add("TANH", y)
    net.graph.operators[-1].outputs = [total]
    return y, total


def a_variable_tensor():
    net = LiteNet()
    return net, *running_sum(net, net.input(X))


def a_variable_tensor_given_to_a_branch():
    net = LiteNet()
    inner = net.subgraph()
    inner.returns(inner.add("NEG", inner.input(X)))
    y, total = running_sum(net, net.input(X))
    return net, branch(net, is_positive(net, y), inner, inner, total)


WITH_STATE = [
    reads_around_an_assignment,
    one_name_in_two_containers,
    a_delay_line,
    a_computed_start_and_a_constant_assignment,
    a_growing_history,
    an_integer_counter,
    quantised_with_two_scales,
    assigned_on_one_side,
    a_handle_through_a_branch,
    a_handle_through_a_loop,
    a_loop_that_carries_only_a_variable,
    a_composite_called_twice,
    a_variable_tensor,
    a_variable_tensor_given_to_a_branch,
]


def weights_that_are_only_initialised():
    net = LiteNet()
    net.initialise(weights=filters(4, 3), unused=X)
    return net, net.add("FULLY_CONNECTED", net.input(X[None]), net.read(net.handle("weights")), None)


def assigned_on_both_sides_before_it_is_read():
    net = LiteNet()
    x, first, second = net.input(X), net.subgraph(), net.subgraph()
    for side, kind in ((first, "EXP"), (second, "NEG")):
        side.assign(side.handle("scratch"), side.add(kind, side.input(X)))
        side.returns()
    branch(net, is_positive(net, x), first, second, x, outputs=0)
    return net, net.read(net.handle("scratch"))


def variable_tensors_of_subgraphs():
    """They last for the trips of a loop, and no longer."""
    net = LiteNet()
    test, body, inner = net.subgraph(), net.subgraph(), net.subgraph()
    inner.returns(running_sum(inner, inner.input(X))[0])
    count, _ = test.input(X[:1]), test.input(X)
    test.returns(test.add("LESS", count, np.float32([3]), dtype=bool))
    count = plus(body, body.input(X[:1]), np.float32([1]))
    y = running_sum(body, body.input(X))[0]
    body.graph.tensors[count].shape, body.graph.tensors[y].shape = [1], [3]
    body.returns(count, y)
    _, y = loop(net, test, body, np.float32([0]), net.input(X))
    y = branch(net, is_positive(net, y), inner, inner, y)
    return net, composite(net, inner.index, composite(net, inner.index, y))


@pytest.mark.parametrize("build", WITH_STATE)
def test_streams_follow_litert(build):
    net, *outputs = build()
    assert_streams_match_litert(net.model(*outputs), net.varied_feeds(12))


@pytest.mark.parametrize(
    "build",
    [
        weights_that_are_only_initialised,
        assigned_on_both_sides_before_it_is_read,
        variable_tensors_of_subgraphs,
    ],
)
def test_variables_that_no_call_hands_on_are_not_state(build):
    net, *outputs = build()
    calls, model = net.varied_feeds(8), lanewise.load(net.model(*outputs))
    assert_streams_match_litert(net.model(*outputs), calls)
    assert_same(model.run(calls[0]), model.run(calls[0]))


def test_a_variable_that_one_side_assigns_first_starts_from_zeros():
    """Until then, LiteRT fails or reads stray memory."""
    net = LiteNet()
    x, first, second = net.input(X), net.subgraph(), net.subgraph()
    first.assign(first.handle("last"), first.input(X))
    second.input(X)
    first.returns(), second.returns()
    branch(net, is_positive(net, x), first, second, x, outputs=0)
    stream, ones = lanewise.load(net.model(net.read(net.handle("last")))).stream(), np.ones(3, np.float32)
    assert [stream(ones * sign).tolist() for sign in (-1, 1, -1)] == [[0] * 3, [1] * 3, [1] * 3]


def test_the_state_counts_against_the_limit_on_memory():
    net = LiteNet()
    y = net.input(X)
    for _ in range(8):
        y, total = running_sum(net, y)
        net.graph.tensors[total].shape = [1000, 3]
    with pytest.raises(lanewise.ModelError, match=r"the state takes 96000 bytes; Limits\.memory_bytes"):
        lanewise.load(net.model(y), limits=lanewise.Limits(memory_bytes=50_000))


def never_initialised(net, x):
    return accumulate(net, net.handle("other"), x)


def of_two_types(net, x):
    return net.read(net.handle("total"), dtype=np.int32)


def without_a_handle(net, x):
    return net.read(x)


def used_by_another_operator(net, x):
    net.add("CUSTOM", net.handle("total"), x, outputs=0)
    net.file.operatorCodes[-1].customCode = "FlexAssignAddVariableOp"
    return net.read(net.handle("total"))


def chosen_by_the_data(net, x):
    first, second = net.subgraph(), net.subgraph()
    first.returns(first.handle("total")), second.returns(second.handle("other"))
    return net.read(net.as_handle(branch(net, is_positive(net, x), first, second)))


def initialised_late(net, x):
    y = accumulate(net, net.handle("total"), x)
    net.initialise(total=X)
    return y


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (never_initialised, "variable 'other' is read before it is assigned"),
        (of_two_types, "variable 'total' is both float32 and int32"),
        (without_a_handle, "must come from a VAR_HANDLE"),
        (used_by_another_operator, "FlexAssignAddVariableOp.*only READ_VARIABLE and ASSIGN_VARIABLE"),
        (chosen_by_the_data, "must not depend on the data"),
        (initialised_late, "CALL_ONCE.*before any IF, WHILE or use of a variable"),
    ],
)
def test_refusals(build, message):
    net, x = with_total()
    with pytest.raises(lanewise.ModelError, match=message):
        lanewise.load(net.model(build(net, x)))
