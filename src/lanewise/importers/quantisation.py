"""Quantised tensors, held as float32: either their integer codes or the real values that these stand for."""

from dataclasses import dataclass

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.activations import clip
from lanewise.graph.expression import Expression, X, Y, Z, call
from lanewise.graph.node import FLOAT, DType, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Pad, Reshape, Slice
from lanewise.graph.operators.spatial import Pool, Resample
from lanewise.importers.decompositions import cast
from lanewise.importers.dtypes import NARROW
from lanewise.importers.shaping import axis_of, repeat


def _saturating(quotient: Expression) -> dict[DType, Map]:
    code = call("round", quotient) + Z
    return {dtype: Map(clip(code, np.iinfo(dtype).min, np.iinfo(dtype).max)) for dtype in NARROW}


_DIVIDING, _MULTIPLYING = _saturating(X / Y), _saturating(X * Y)
_VALUES, _RECIPROCAL = Map((X - Z) * Y), Map(1 / X)
_LONGEST_MOVE = 16  # how many nodes to look back through for an earlier rounding


@dataclass(frozen=True)
class QuantParams:
    """A code stands for the real value `(code - zero) * scale`.

    The scale and zero point are nodes rather than literals, so that layers can share generated code.
    """

    scale: Node
    zero: Node
    dtype: DType

    def along(self, axis: int, shape: tuple[int, ...]) -> "QuantParams":
        """Per-channel parameters, reshaped to broadcast along `axis` of a tensor of this shape."""

        def spread(values: Node) -> Node:
            if values.shape in ((), (1,)):
                return Reshape(())(values) if values.shape else values
            position = axis_of(axis, len(shape))
            if values.shape != (shape[position],):
                raise ModelError(f"scales of shape {values.shape} do not fit axis {axis} of shape {shape}")
            return Reshape((*values.shape, *[1] * (len(shape) - position - 1)))(values)

        return QuantParams(spread(self.scale), spread(self.zero), self.dtype)

    def in_blocks(self, axis: int, block: int, extent: int) -> "QuantParams":
        """Blockwise parameters, each repeated `block` times along an axis of `extent` codes."""

        def spread(values: Node) -> Node:
            if not values.shape:
                return values
            return Slice(axis, 0, extent)(repeat(values, axis, block, whole=False))

        return QuantParams(spread(self.scale), spread(self.zero), self.dtype)

    def codes(self, x: Node, exact: bool = False) -> Node:
        """Multiplying by the reciprocal is quicker, but unless `exact` a tie may round the other way."""
        if exact:
            return _DIVIDING[self.dtype](x, self.scale, cast(self.zero, FLOAT))
        return _MULTIPLYING[self.dtype](x, _RECIPROCAL(self.scale), cast(self.zero, FLOAT))

    def values(self, codes: Node) -> Node:
        if codes.op == _DIVIDING.get(self.dtype) and self._has(codes) and self._holds(codes.inputs[0]):
            return codes.inputs[0]
        return _VALUES(codes, self.scale, cast(self.zero, FLOAT))

    def _has(self, conversion: Node) -> bool:
        pairs = zip(conversion.inputs[1:], (self.scale, cast(self.zero, FLOAT)), strict=True)
        return all(a.is_constant and b.is_constant and not a.shape and a.key() == b.key() for a, b in pairs)

    def _holds(self, x: Node) -> bool:
        """Whether `x` only rearranges or selects values that were already rounded with these parameters."""
        for _ in range(_LONGEST_MOVE):
            op = x.op
            selects = (type(op) is Pool and op.kind == "max") or (type(op) is Resample and not op.linear)
            if not (selects or (op.moves_data and len(x.inputs) == 1 and type(op) is not Pad)):
                break
            x = x.inputs[0]
        if x.op != _VALUES or not self._has(x):
            return False
        return x.inputs[0].dtype == self.dtype or x.inputs[0].op == _DIVIDING[self.dtype]
