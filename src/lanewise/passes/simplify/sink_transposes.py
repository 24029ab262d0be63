"""Moves transposes and reshapes towards the outputs, where they cancel or cost nothing.

Conv -> Transpose -> Map -> Transpose -> Conv   becomes   Conv -> Map -> Conv
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.quantised import Conversion
from lanewise.graph.operators.rowwise import Rowwise
from lanewise.graph.traversal import Readers
from lanewise.passes.support.movement import reshaped, transposed, with_rank
from lanewise.shapes.matching import same_shape
from lanewise.shapes.sizes import Shape, fixed

Movable = Map | Conversion | Concat | Gather | Pad | Reduce | Rowwise | Slice

# How many transposes and reshapes one operator moves past. A longer chain would take quadratic time.
_LONGEST_HOIST = 16


def sink_transposes(node: Node, op: Transpose | Reshape | Movable, readers: Readers) -> Node:
    if isinstance(op, Transpose):
        return transposed(node.inputs[0], op.order)
    if isinstance(op, Reshape):
        return reshaped(node.inputs[0], op.extents)
    # An input with no other reader leads, as its producer can then take the operator as an epilogue.
    for position, lead in sorted(enumerate(node.inputs), key=lambda pair: readers[pair[1]] > 1):
        leads = (
            same_shape(lead.shape, node.shape) if isinstance(op, Map | Conversion) else lead.rank == node.rank
        )
        if leads and not lead.is_constant and (moved := _hoisted(op, node.inputs, position, _LONGEST_HOIST)):
            return moved
    return node


def _hoisted(op: Movable, inputs: Sequence[Node], position: int, limit: int) -> Node | None:
    """`op` applied before up to `limit` transposes and reshapes that make the input at `position`."""
    if not limit:
        return None
    lead = inputs[position]
    if isinstance(lead.op, Transpose):
        op, back = _on_axes(op, lead.op), lead.op.inverse().order
        inputs = [transposed(reshaped(x, with_rank(x.shape, lead.rank)), back) for x in inputs]
        return transposed(_hoisted(op, inputs, position, limit - 1) or op(*inputs), lead.op.order)
    if isinstance(lead.op, Reshape) and isinstance(op, Map | Conversion):
        shapes = [_before_reshape(x, lead) for x in inputs]
        earlier = [reshaped(x, shape) for x, shape in zip(inputs, shapes, strict=True) if shape is not None]
        if len(earlier) == len(inputs):
            earlier[position] = lead.inputs[0]
            return reshaped(_hoisted(op, earlier, position, limit - 1) or op(*earlier), lead.shape)
    return None


def _on_axes(op: Movable, transpose: Transpose) -> Movable:
    """`op` as it applies before the transpose."""
    if isinstance(op, Pad):
        return replace(op, widths=tuple([op.widths[axis] for axis in transpose.inverse().order]))
    if isinstance(op, Reduce | Rowwise):
        return replace(op, axes=tuple([transpose.order[axis] for axis in op.axes]))
    return op if isinstance(op, Map | Conversion) else replace(op, axis=transpose.order[op.axis])


def _before_reshape(operand: Node, lead: Node) -> Shape | None:
    """The shape in which `operand` broadcasts against the input of the Reshape `lead`, if there is one."""
    source = lead.inputs[0].shape
    if operand.is_constant and math.prod(operand.shape) == 1:
        return ()
    if isinstance(operand.op, Reshape) and (operand.shape, operand.inputs[0].shape) == (lead.shape, source):
        return source
    if source and same_shape(source[-1:], lead.shape[-1:]):  # only the pixels of channels-last data regroup
        if all(fixed(extent) == 1 for extent in operand.shape[:-1]):
            return operand.shape[-1:]
        if same_shape(operand.shape, lead.shape):
            return source
    kept = [axis for axis, extent in enumerate(lead.shape) if fixed(extent) != 1]
    if [lead.shape[axis] for axis in kept] != [extent for extent in source if fixed(extent) != 1]:
        return None
    extents = iter([with_rank(operand.shape, lead.rank)[axis] for axis in kept])
    return tuple([1 if fixed(extent) == 1 else next(extents) for extent in source])
