"""Elementwise arithmetic as one tree, however it is divided among Map nodes, for passes to match."""

import math
from typing import NamedTuple

from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.operators.tables import elements_of
from lanewise.shapes.sizes import Dim


class Formula(NamedTuple):
    """An expression of `inputs`. It is the whole of `node`, if there is one."""

    expression: Expression
    inputs: tuple[Node, ...]
    node: Node | None

    @classmethod
    def of(cls, node: Node) -> "Formula":
        if isinstance(node.op, Reshape) and isinstance(node.inputs[0].op, Reshape):
            source = node.inputs[0].inputs[0]  # as when a reduction drops its axes, and they are put back
            node = source if source.shape == node.shape else node
        if isinstance(node.op, Map) and node.dtype == FLOAT and not node.is_constant:
            return cls(node.op.expression, node.inputs, node)
        return cls(IDENTITY, (node,), node)

    @property
    def function(self) -> str:
        return self.expression.function

    @property
    def operands(self) -> list["Formula"]:
        return [
            Formula.of(self.inputs[int(x.number)])
            if x.function == "argument"
            else Formula(x, self.inputs, None)
            for x in self.expression.operands
        ]

    def either_way(self, function: str) -> list[list["Formula"]]:
        """The two operands in both orders, if the formula applies this function."""
        return [self.operands, self.operands[::-1]] if self.function == function else []

    def number(self) -> float | None:
        """The value of a single number that is the same for every input shape."""
        if self.function == "literal":
            return self.expression.number
        node = self._scalar()
        return None if node is None or node.varies else float(node.value().item())

    def is_count(self, count: Dim) -> bool:
        node = self._scalar()
        return node is not None and elements_of(node) == (count,)

    def _scalar(self) -> Node | None:
        node = self.node
        return node if node and node.is_constant and math.prod(node.shape) == 1 else None
