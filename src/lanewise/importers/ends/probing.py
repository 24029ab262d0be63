"""What a model's graph shows of its outputs, without running the network.

A YOLO ends in convolutions, and then in arithmetic that decodes them. If those convolutions gave zeros, every
score would be the sigmoid of zero and every box would lie on its anchor. So that response shows which
channels are which, how boxes are encoded and in what units, however an exporter has spelt the arithmetic.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from lanewise.errors import ModelError, ignoring
from lanewise.graph.node import FLOAT, Array, Input, Node, constant, evaluate, topological_order
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.indexing import Scatter
from lanewise.graph.operators.movement import Broadcast, Movement
from lanewise.graph.operators.quantised import Conversion
from lanewise.graph.operators.rowwise import Softmax
from lanewise.graph.operators.spatial import Conv
from lanewise.importers.parts.defining import source_of
from lanewise.importers.parts.parsed import ParsedModel
from lanewise.program.interface import TensorInfo
from lanewise.program.parts import Call
from lanewise.shapes.sizes import FixedShape, specialise

_DECODING = Movement | Map | Conversion | Softmax | Reduce | Scatter
_LARGEST = 1 << 25  # elements of a tensor that is worth evaluating


def traced_outputs(parsed: ParsedModel, shapes: Mapping[str, FixedShape]) -> list[Node | None]:
    """For inputs of these shapes. One is None if it needs more than that, such as a count or a fallback."""
    definition = source_of(parsed, may_fall_back=True).define(frozenset())
    program = definition.program
    nodes = {
        name: Input(name, shapes[name], program.types[name])() for name in program.inputs if name in shapes
    }
    for part in program.body.parts:
        if isinstance(part, Call) and nodes.keys() >= set(part.inputs) and not part.by_value:
            with ignoring(ModelError):  # compiling reports it, for the shapes that are really used
                results = definition.subgraphs[part.subgraph]([nodes[name] for name in part.inputs])
                nodes.update(zip(part.outputs, results, strict=True))
    return [nodes.get(name) for name in program.body.results[: len(parsed.outputs)]]


class ZeroResponse(NamedTuple):
    """An output's real values if the last convolutions gave zeros."""

    values: Array
    widths: frozenset[int]  # the numbers of channels of those convolutions

    @classmethod
    def of(cls, output: Node, info: TensorInfo) -> Self | None:
        """None unless only decoding lies between convolutions and the output."""
        order, tail = topological_order([output], skip_constants=True), {output}
        for node in reversed(order):
            if node in tail and not isinstance(node.op, Conv):
                if not isinstance(node.op, _DECODING) or math.prod(node.shape) > _LARGEST:
                    return None
                tail.update(node.inputs)
        zeroed: dict[Node, Node] = {}
        for node in filter(tail.__contains__, order):
            if isinstance(node.op, Conv):
                zeroed[node] = Broadcast(node.shape)(constant(0, FLOAT))
            else:
                zeroed[node] = node.op(*[zeroed.get(x, x) for x in node.inputs])
        if output not in zeroed:
            return None
        zeroed[output].check_effort()
        values = (evaluate([zeroed[output]], {})[0].astype(FLOAT) - (info.zero_point or 0)) * (
            info.scale or 1
        )
        return cls(values, frozenset([specialise(x.shape[1]) for x in zeroed if isinstance(x.op, Conv)]))


def is_near(values: Array, expected: Array | float, tolerance: float) -> bool:
    """On average, since quantising moves single values far."""
    with np.errstate(all="ignore"):
        return bool(np.abs(values - expected).mean() < tolerance)
