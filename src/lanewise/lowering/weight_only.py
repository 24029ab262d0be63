"""Weight-only matrices, packed as kernels/support/weight_only.py describes."""

import math
from functools import partial

import numpy as np

from lanewise.graph.node import FLOAT, UINT8, Array, Node, constant
from lanewise.graph.operators.quantised import unsigned
from lanewise.graph.window import POINTWISE
from lanewise.kernels.arguments import Address
from lanewise.kernels.formats.format import Format
from lanewise.kernels.support.image import WeightsArgument
from lanewise.kernels.support.weight_only import WeightStorage
from lanewise.lowering.filters import equal_pieces, padded
from lanewise.lowering.pieces import in_pieces, rows_of
from lanewise.lowering.views import Buffer
from lanewise.passes.support.weight_only import BlockQuantised
from lanewise.shapes.sizes import Dim, ceil_div, round_up, specialise

_SAMPLED_FILTERS = 32


def storage_of(matrix: BlockQuantised, block: int) -> WeightStorage:
    """For an input with blocks of `block`."""
    group = matrix.block[1] if matrix.scale.shape[1] > 1 else 0
    return WeightStorage(
        matrix.bits, block, math.gcd(group, block) if group % block else group, matrix.zero_type()
    )


def first_filters(matrix: BlockQuantised) -> Node:
    """A sample from which to choose a method, so that the whole matrix is never in float32."""
    values = rows_of(matrix.values)(slice(0, _SAMPLED_FILTERS))[:, :, 0, 0]
    rows = np.arange(len(values)) // matrix.block[0]
    scales, zeros = (rows_of(x)(slice(0, len(values)))[rows, :, 0, 0] for x in (matrix.scale, matrix.zero))
    return constant(_real(values, scales, zeros, matrix.block[1]))


def is_finite(matrix: BlockQuantised) -> bool:
    most = (matrix.zero.fact(_largest) + (1 << matrix.bits)) * matrix.scale.fact(_largest)
    return most <= float(np.finfo(FLOAT).max)


def _largest(values: Array) -> float:
    return float(np.abs(values).max())


def _real(values: Array, scales: Array, zeros: Array, block: int) -> Array:
    """As filters."""
    zero, scale = (np.repeat(x, block, axis=1)[:, : values.shape[1]] for x in (zeros, scales))
    with np.errstate(all="ignore"):
        return np.asarray((values - zero) * scale)[:, :, None, None]


def weight_only_panels(
    matrix: BlockQuantised, bias: Node, format: Format, storage: WeightStorage, lanes: int, vectors: int
) -> WeightsArgument[Dim]:
    outputs, depth = specialise(matrix.values.shape[:2])
    blocks = ceil_div(depth, storage.block)
    records = ceil_div(blocks, storage.blocks_in_record or blocks)
    header_bytes = format.header_rows(POINTWISE) * format.product.sum.itemsize
    filter_bytes = header_bytes + records * storage.parameter_bytes + blocks * storage.block_bytes
    firsts = np.arange(records * storage.groups_in_record) * storage.group  # of each group's input channels
    columns = np.minimum(firsts, depth - 1) // matrix.block[1]

    def fill(packed: Array) -> None:
        biases, scales, zeros = bias.value(), matrix.scale.value(), matrix.unsigned_zero().value()
        for span, piece in in_pieces(matrix.values, vectors * lanes):
            rows = np.arange(outputs)[span] // matrix.block[0]
            values = unsigned(piece[:, :, 0, 0], matrix.lowest)
            parts = pack(values, biases[span], scales[rows, :, 0, 0], zeros[rows, :, 0, 0])
            write_panels([padded(part, 0, lanes) for part in parts], packed[span.start * filter_bytes :])

    def pack(values: Array, biases: Array, scales: Array, zeros: Array) -> list[Array]:
        """The header and the parts of each record, as (output channel, row)."""
        real_weights = partial(_real, values, scales, zeros, matrix.block[1])
        header, own_scales = format.pack_scales(real_weights, biases, scales)
        parameters = [own_scales, zeros.astype(storage.zero)] if storage.zero else [own_scales]
        fields = _fields(padded(values, 1, storage.block), storage)
        run = (storage.blocks_in_record or blocks) * storage.block_bytes // fields.itemsize
        parts = [np.stack(header, axis=1)]
        for record, groups in enumerate(columns.reshape(records, -1)):
            parts += [*[x[:, groups] for x in parameters], fields[:, record * run : (record + 1) * run]]
        return parts

    def write_panels(parts: list[Array], packed: Array) -> None:
        for channels, width in equal_pieces(len(parts[0]), vectors * lanes):
            panels = packed[channels.start * filter_bytes : channels.stop * filter_bytes]
            free = panels.reshape(-1, filter_bytes * width)
            for part in parts:
                place, free = np.split(free, [part.shape[1] * part.itemsize * width], axis=1)
                rows = place.view(part.dtype).reshape(len(place), -1, width)
                rows[...] = part[channels].reshape(len(place), width, -1).swapaxes(1, 2)

    derived = [x.key() for x in (matrix.values, matrix.scale, matrix.zero, bias)]
    key = *derived, matrix.block, format, storage, lanes, vectors
    buffer = Buffer("constant", round_up(outputs, lanes) * filter_bytes, key=key, fill=fill)
    return WeightsArgument(Address(buffer, 0), vector_stride=lanes * filter_bytes, image_stride=0)


def _fields(values: Array, storage: WeightStorage) -> Array:
    per_byte = 8 // storage.bits
    joined = np.zeros((len(values), values.shape[1] // per_byte), UINT8)
    for position in range(per_byte):
        joined |= values[:, position::per_byte] << position * storage.bits
    return joined.view(storage.field)
