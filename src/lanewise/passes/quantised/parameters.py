"""Scales and zero points. They are nodes, since dynamic quantisation works them out at run time."""

from typing import NamedTuple

from lanewise.graph.node import FLOAT, INT16, DType, Node, constant
from lanewise.graph.operators.quantised import Dequantise
from lanewise.passes.support.movement import reshaped
from lanewise.shapes.sizes import fixed

ZERO, ONE = constant(0, FLOAT), constant(1, FLOAT)


def is_single(x: Node) -> bool:
    return all(fixed(extent) == 1 for extent in x.shape)


def scalar(x: Node) -> Node:
    """A single value, with no axes."""
    return reshaped(_unmoved(x), ())


def _unmoved(x: Node) -> Node:
    while x.op.moves_data and is_single(x.inputs[0]):
        x = x.inputs[0]
    return x


def number(x: Node) -> float | None:
    """The value of a single constant."""
    return float(x.value().item()) if x.is_constant and not x.varies and is_single(x) else None


def same(a: Node, b: Node) -> bool:
    """Whether two single values are sure to be equal."""
    return _unmoved(a) is _unmoved(b) or (number(a) is not None and number(a) == number(b))


class Quantised(NamedTuple):
    """8-bit quantised values that share one scale and one zero point. `node` may hold them in any type."""

    node: Node
    scale: Node
    zero: Node
    op: Dequantise

    @classmethod
    def behind(cls, x: Node) -> "Quantised | None":
        if not isinstance(x.op, Dequantise) or x.op.file_type.itemsize > 1:
            return None
        stored, scale, zero = x.inputs
        if not (is_single(scale) and is_single(zero) and stored.shape == x.shape):
            return None
        return cls(stored, scalar(scale), scalar(zero), x.op)

    def dequantised(self, node: Node) -> Node:
        """Another tensor that has the same parameters."""
        return self.op(node, self.scale, self.zero)

    def has_parameters(self, scale: Node, zero: Node) -> bool:
        return same(self.scale, scale) and same(self.zero, zero)


def is_centred(storage: DType) -> bool:
    """Where there is room, values are stored less their zero point. Kernels then need not know it."""
    return storage == INT16
