"""TFLite's blockwise weights, whose scales and zero points are constant tensors of their own."""

import math
from collections.abc import Callable

import tflite
from flatbuffers.number_types import Int32Flags
from flatbuffers.table import Table

from lanewise.errors import ModelError
from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.importers.compositions.quantisation import QuantParams
from lanewise.importers.tflite.tensors import listed
from lanewise.shapes.sizes import FixedShape, ceil_div, specialise

# The fields of the schema's table BlockwiseQuantization, which the `tflite` package does not have.
_SCALES_SLOT, _ZERO_POINTS_SLOT, _BLOCK_SIZE_SLOT, _BLOCK_SHAPE_SLOT = 4, 6, 8, 10


def blockwise_values(table: tflite.Tensor, quantised: Node, stored: Callable[[int], Node | None]) -> Node:
    """The real values of a tensor. `stored` gives the elements of the tensor at an index, if it has any."""
    details = table.Quantization().Details()
    block = _block_shape(details, specialise(quantised.shape))
    counts = tuple(map(ceil_div, specialise(quantised.shape), block))

    def for_each_block(what: str, elements: Node | None) -> Node:
        if elements is None or math.prod(elements.shape) != math.prod(counts):
            raise ModelError(f"shape {quantised.shape} in blocks of {block} needs {math.prod(counts)} {what}")
        return constant(elements.value().reshape(counts), FLOAT)

    scale = for_each_block("scales", stored(details.GetSlot(_SCALES_SLOT, 0, Int32Flags)))
    index = details.GetSlot(_ZERO_POINTS_SLOT, 0, Int32Flags)
    zeros = None if index == -1 else stored(index)
    # No zero points are written as -1. Some writers leave the field out instead, and it then reads as 0.
    is_left_out = index == 0 and (zeros is None or zeros.dtype.kind == "f" or zeros.shape != counts)
    zero = constant(0, FLOAT) if index == -1 or is_left_out else for_each_block("zero points", zeros)

    return QuantParams(scale, zero, quantised.dtype).in_blocks(quantised, block, QuantParams.dequantised)


def _block_shape(details: Table, shape: FixedShape) -> FixedShape:
    """Older files give only a block size, which is for the last axis."""
    block: FixedShape = ()
    if offset := details.Offset(_BLOCK_SHAPE_SLOT):
        block = listed(details.GetVectorAsNumpy(Int32Flags, offset), MOST_AXES)
    if not block:
        block = (1,) * (len(shape) - 1) + (details.GetSlot(_BLOCK_SIZE_SLOT, 0, Int32Flags),)
    if len(block) != len(shape) or min(block) < 1:
        raise ModelError(f"blocks of {block} do not fit shape {shape}")
    return block
