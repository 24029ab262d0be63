"""Finds the integer products of a quantised graph, and turns the rest of its quantisation into Maps."""

from functools import partial

from lanewise.graph.node import DType, Graph
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.movement import Movement, Reshape, Transpose
from lanewise.graph.operators.quantised import Conversion, Dequantise, Integer, Quantise
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Resample
from lanewise.graph.traversal import computed_nodes
from lanewise.passes.quantised.expand_dequantise import expand_dequantise
from lanewise.passes.quantised.integer_products import integer_products
from lanewise.passes.quantised.sink_dequantise import sink_dequantise
from lanewise.passes.quantised.store_quantised import store_quantised
from lanewise.passes.simplify.fold_padding import fold_padding
from lanewise.passes.simplify.sink_transposes import Movable, sink_transposes
from lanewise.passes.simplify.weights_as_convolution import weights_as_convolution
from lanewise.passes.support.rewriting import rewrite


def lower_quantisation(graph: Graph, storage: DType) -> Graph:
    """`storage` is the type in which the target's quickest integer product reads its input."""
    if not any(isinstance(node.op, Conversion) for node in computed_nodes(graph)):
        return graph
    graph = rewrite(
        graph,
        {weights_as_convolution: MatMul | Integer, sink_transposes: Transpose | Reshape | Movable},
    )
    graph = rewrite(
        graph,
        {
            fold_padding: Conv,
            partial(store_quantised, storage): Quantise,
            sink_dequantise: Dequantise | Map | Movement | Pool | Reduce | Resample,
            partial(integer_products, storage): Conv | ConvTranspose | MatMul | Integer,
        },
    )
    return rewrite(graph, {expand_dequantise: Dequantise})
