"""The fewest bytes that hold an array exactly, and the graph that makes it from them again."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lanewise.graph.expression import X, Y, call
from lanewise.graph.node import FLOAT, INT8, INT16, INT32, UINT8, Array, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map, RunningSum
from lanewise.graph.operators.indexing import Take
from lanewise.graph.operators.movement import Reshape, Slice
from lanewise.graph.operators.quantised import Unpack
from lanewise.importers.compositions.decompositions import cast

_LEAST_SAVING = 1024  # bytes, for an encoding that adds steps to be worth their tables
_LARGEST_COUNT = 1 << 24  # that float32 holds


class Encoding(NamedTuple):
    arrays: tuple[Array, ...]
    decode: Callable[..., Node]  # takes a node for each

    @property
    def size(self) -> int:
        return sum([array.nbytes for array in self.arrays])


def smallest_encoding(array: Array) -> Encoding:
    best = _dense(array)
    if best.size > _LEAST_SAVING and array.size < _LARGEST_COUNT and not array.all():
        sparse = _sparse(array)
        return sparse if sparse.size + _LEAST_SAVING < best.size else best
    return best


def unpacked(op: Unpack, packed: Node) -> Node:
    """What the operator means, in arithmetic that kernels have."""
    shifted, levels = call("floor", X * Y), 1 << op.bits
    higher = call("floor", shifted * (1 / levels) + (0.5 if op.element == INT8 else 0))
    factors = constant(0.5 ** np.arange(0, 8, op.bits), FLOAT)
    values = Map(shifted - higher * levels, op.element)(Reshape((*packed.shape, 1))(packed), factors)
    return Reshape((*packed.shape[:-1], packed.shape[-1] * factors.shape[0]))(values)


def _dense(array: Array) -> Encoding:
    return next(_exact_encodings(array), Encoding((array,), lambda x: x))


def _exact_encodings(array: Array) -> Iterator[Encoding]:
    """In a narrower type, the narrowest first."""

    def narrowed(dtype: DType) -> Array | None:
        with np.errstate(all="ignore"):
            narrow = array.astype(dtype)
        return narrow if narrow.astype(array.dtype).tobytes() == array.tobytes() else None

    for dtype in (INT8, UINT8, INT16):
        if dtype.itemsize < array.itemsize and (integers := narrowed(dtype)) is not None:
            yield Encoding((integers,), lambda x: cast(x, array.dtype))
    if array.dtype == FLOAT:
        if (halves := narrowed(np.dtype(np.float16))) is not None:
            yield Encoding((halves.view(np.uint16),), Map(call("from_half", X)))
        if not ((bits := array.view(np.uint32)) & 0xFFFF).any():
            yield Encoding((np.asarray(bits >> 16, np.uint16),), Map(call("from_bfloat", X)))


def _sparse(array: Array) -> Encoding:
    """A bit for each element, and a zero followed by the others."""
    flat = array.ravel()
    is_kept = flat.view(f"u{flat.itemsize}") != 0
    kept = _dense(np.concatenate([np.zeros(1, flat.dtype), flat[is_kept]]))

    def decode(mask: Node, values: Node) -> Node:
        bits = Slice(0, 0, flat.size)(cast(unpacked(Unpack(1, UINT8), mask), FLOAT))
        positions = Map(X * Y, INT32)(RunningSum(0)(bits), bits)
        taken = Take((0,), (None,), flat.shape, wraps=False)(kept.decode(values), positions)
        return Reshape(array.shape)(taken)

    return Encoding((np.packbits(is_kept, bitorder="little"), *kept.arrays), decode)
