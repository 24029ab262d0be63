"""The sweep of attention."""

import math
from collections.abc import Iterator

from lanewise.codegen.products import FLOAT32
from lanewise.graph.node import FLOAT
from lanewise.graph.operators.rowwise import Attention
from lanewise.kernels.arguments import Address
from lanewise.kernels.attention import FusedAttention
from lanewise.kernels.attention.spec import FEATURE_VECTORS, AttentionArguments, scratch_rows
from lanewise.kernels.formats.plain import RunTimeMatrix
from lanewise.kernels.support.strided import Access
from lanewise.kernels.support.tiles import Tiling
from lanewise.lowering.calls import Sweep
from lanewise.lowering.rules.nests import Axis, LoopNest
from lanewise.lowering.rules.stages import PlacedNode
from lanewise.lowering.rules.sweeps import split_nest
from lanewise.lowering.tiles import PixelRuns, convolution_tiles
from lanewise.lowering.views import Buffer, View
from lanewise.shapes.sizes import fixed, specialise
from lanewise.tuning import costs

_REGISTERS_PER_VECTOR = 8  # of a panel: a tile has up to six rows, and the panel's own row takes one more


def attention(placed: PlacedNode, op: Attention) -> Iterator[Sweep]:
    output, matrices, operands = placed.views.output, placed.views.inputs, placed.views.operands
    *batch, queries, value_features = output.shape
    keys, key_features = matrices[1].shape[-2:]
    key_features, value_features = specialise((key_features, value_features))
    lanes, vectors = placed.target.lanes, placed.target.registers // _REGISTERS_PER_VECTOR
    fewest = costs.fewest_in_panels(key_features + value_features, lanes)

    kernel = FusedAttention(
        operator=op,
        rank=len(output.shape),
        key_stride=fixed(matrices[1].strides[-2]),
        operands=tuple(map(_access, operands)),
        vectors=vectors,
        key_tiling=_tiling(placed, vectors, fixed(keys)),
        value_tiling=_tiling(placed, vectors, value_features),
        last_key_features=key_features % (FEATURE_VECTORS * lanes),
        last_value_features=value_features % (FEATURE_VECTORS * lanes),
        fewest_in_panels=fewest,
        has_few_queries=None if fixed(queries) is None else queries < fewest,
    )
    views = (output, *matrices, *operands)
    strides = [(*view.strides[:-1], view.step(len(batch) + 1, lanes)) for view in (output, *matrices)]
    strides += [view.strides for view in operands]
    axes = list(map(Axis, (*batch, queries, keys), zip(*strides, strict=True)))
    units = [*[1] * len(batch), lanes, 0]
    split = split_nest(LoopNest([view.address for view in views], axes), units, len(batch))

    scratch_bytes = scratch_rows(keys, key_features, value_features) * vectors * lanes * FLOAT.itemsize
    arguments = AttentionArguments(
        nest=split.nest,
        output=split.operands[0],
        queries=split.operands[1],
        keys=split.operands[2],
        values=split.operands[3],
        operands=tuple(split.operands[4:]),
        key_features=key_features,
        value_features=value_features,
        scratch=Address(Buffer("scratch", scratch_bytes), 0),
    )
    scores = math.prod((*batch, queries, keys))
    multiply_adds = scores * (key_features + value_features)
    cycles = (multiply_adds * FLOAT32.cycles + scores * costs.ROWWISE) / lanes
    yield split.sweep(kernel, arguments, views, cycles)._replace(
        multiply_adds=multiply_adds, setup=costs.NARROW_ATTENTION
    )


def _access(operand: View) -> Access:
    one_key = fixed(operand.strides[-1]) == 0
    return Access(
        operand.dtype, lane_stride=0 if one_key else None, row_stride=0 if operand.blocked is None else None
    )


def _tiling(placed: PlacedNode, vectors: int, rows: int | None) -> Tiling:
    """Rows of the product take the place of a convolution's pixels."""
    channels = vectors * placed.target.lanes
    tiles = convolution_tiles(placed.target, RunTimeMatrix(FLOAT32), channels, PixelRuns(rows, strided=True))
    tilings = {tile.tiling: cost for tile, cost in tiles.items() if tile.vectors == vectors}
    return placed.chooser.pick("tile", tilings, costs.SHARING_MARGIN)._replace(singles=rows is None)
