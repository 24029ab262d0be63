"""Rows are taken from a weight-only table while it is still quantised, so that it can stay so.

Take(Dequantise(table), indices)   becomes   Dequantise(Take(table, indices)), with each row's own scales
"""

import math
from dataclasses import replace

import numpy as np

from lanewise.graph.expression import X, Y, Z, call, in_type
from lanewise.graph.node import FLOAT, INT64, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.indexing import Take
from lanewise.graph.operators.movement import Reshape, Slice
from lanewise.graph.operators.quantised import FoldRows
from lanewise.graph.traversal import Readers
from lanewise.passes.quantised.expand_dequantise import SHIFTED
from lanewise.passes.support.weight_only import BlockQuantised, block_quantised
from lanewise.shapes.sizes import fixed, specialise

_LEAST_TABLE = 4096  # elements; a smaller one is not worth the further steps
_LEAST_BLOCK = 4  # elements


def gather_quantised(node: Node, op: Take, readers: Readers) -> Node | None:
    data, index, *_ = node.inputs
    takes_rows = op.axes == (0,) and op.along == (*[None] * (node.rank - 1), 1)
    table = block_quantised(data) if takes_rows and fixed((1, *index.shape)[-1]) == 1 else None
    if not table or fixed(node.shape[-1]) != data.shape[1]:
        return None
    if math.prod(data.shape) < _LEAST_TABLE or math.prod(table.block) < _LEAST_BLOCK:
        return None
    leading, groups, size = node.shape[:-1], specialise(table.scale.shape[1]), table.block[1]

    def taken(rows: Node, index: Node) -> Node:
        return replace(op, extents=(*leading, rows.shape[1]))(rows, index)

    def parameters(rows: Node) -> Node:
        if rows.shape[0] == 1:
            return Reshape((rows.shape[1], 1))(rows)
        return Reshape((*leading, groups, 1))(taken(rows, _block_index(table, index)))

    folded = taken(FoldRows(table.bits, table.lowest, groups * size)(table.values), index)
    values = Reshape((*leading, groups, size))(_first(_unfolded(folded, table.bits), groups * size))
    zero_type = table.zero_type()
    zero = parameters(table.unsigned_zero(zero_type)) if zero_type else constant(1 << table.bits - 1, FLOAT)
    real = SHIFTED(values, parameters(table.scale), zero)
    return _first(Reshape((*leading, groups * size))(real), specialise(data.shape[1]))


def _first(x: Node, count: int) -> Node:
    return x if fixed(x.shape[-1]) == count else Slice(x.rank - 1, 0, count)(x)


def _unfolded(folded: Node, bits: int) -> Node:
    *leading, length = folded.shape
    if bits == 8:
        return folded
    shifts = constant(2.0 ** -np.arange(0, 8, bits)[:, None], FLOAT)
    field = call("floor", X * Y) - call("floor", X * Y * 2.0**-bits) * 2**bits
    parts = Map(field)(Reshape((*leading, 1, length))(folded), shifts)
    return Reshape((*leading, length * (8 // bits)))(parts)


def _block_index(table: BlockQuantised, index: Node) -> Node:
    """It is always in range, so that an error names the row."""
    if table.block[0] == 1:
        return index
    rows = specialise(table.values.shape[0])
    block = call("floor_div", call("mod", X, Y), Z)
    return Map(in_type(block, INT64), INT64)(index, constant(rows, INT64), constant(table.block[0], INT64))
