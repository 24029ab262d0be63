"""From a graph to its plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanewise.graph.node import Graph, Node
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.lowering import tensor_rules
from lanewise.lowering.convolution_rules import lower_matmul
from lanewise.lowering.emitter import Emitter
from lanewise.lowering.image_rules import lower_image
from lanewise.lowering.operations import Operation
from lanewise.lowering.placement import place
from lanewise.lowering.views import Buffer, View, dense_strides, plain_view
from lanewise.passes import optimise
from lanewise.passes.one_image import one_image
from lanewise.passes.rewriting import computed_nodes
from lanewise.scheduling.plan import Plan, assemble
from lanewise.scheduling.steps import schedule
from lanewise.targets import Target

_TENSOR_RULES: dict[type, Callable[[Emitter, Node, Any], View]] = {
    Broadcast: tensor_rules.lower_broadcast,
    Concat: tensor_rules.lower_concat,
    Gather: tensor_rules.lower_gather,
    Map: tensor_rules.lower_map,
    MatMul: lower_matmul,
    Pad: tensor_rules.lower_pad,
    Reduce: tensor_rules.lower_reduce,
    Reshape: tensor_rules.lower_reshape,
    Slice: tensor_rules.lower_slice,
    Transpose: tensor_rules.lower_transpose,
}


def plan_graph(graph: Graph, target: Target, threads: int) -> Plan:
    """For inputs and outputs in C order."""
    inputs = [
        View(Buffer("input", 0, i), x.shape, dense_strides(x.shape), x.dtype)
        for i, x in enumerate(graph.inputs)
    ]
    outputs = [
        View(Buffer("output", 0, i), y.shape, dense_strides(y.shape), y.dtype)
        for i, y in enumerate(graph.outputs)
    ]
    steps = schedule(lower(optimise(graph), inputs, outputs, target), target, threads)
    return assemble(steps, len(inputs), [(tuple(map(int, y.shape)), y.dtype) for y in graph.outputs], target)


def plan_in_passes(graph: Graph, target: Target, threads: int) -> Plan:
    """Like `plan_graph`, but a batch goes image by image if an image outweighs the weights."""
    batch = graph.outputs[0].shape[0] if graph.outputs and graph.outputs[0].shape else 1
    if batch > 1 and (single := one_image(graph)):
        nodes = computed_nodes(single)
        tensors = sum([math.prod(map(int, node.shape)) for node in nodes])
        weights = sum([math.prod(x.shape) for node in nodes for x in node.inputs if x.is_constant])
        if tensors > max(weights, target.cache_bytes):
            outputs = tuple([(tuple(map(int, y.shape)), y.dtype) for y in graph.outputs])
            return replace(plan_graph(single, target, threads), outputs=outputs, passes=int(batch))
    return plan_graph(graph, target, threads)


def lower(graph: Graph, inputs: Sequence[View], outputs: Sequence[View], target: Target) -> list[Operation]:
    """The operations that compute a graph whose inputs and outputs lie in these views."""
    order = computed_nodes(graph)
    e = Emitter(
        target, dict(zip(graph.inputs, inputs, strict=True)), place(graph, order, outputs, target.lanes)
    )
    for node in order:
        e.origin = node.origin
        if 0 in node.shape:
            e.views[node] = plain_view(node.shape, node.dtype)
        elif rule := _TENSOR_RULES.get(type(node.op)):
            e.views[node] = rule(e, node, node.op)
        else:
            e.views[node] = lower_image(e, node)
    for node, output in zip(graph.outputs, outputs, strict=True):
        e.origin = node.origin
        e.copy(output, e.view(node))
    return e.operations
