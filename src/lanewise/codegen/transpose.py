"""Transposing a square of vectors in registers."""

from collections.abc import Sequence

from lanewise.codegen.values import Pointer, Vector
from lanewise.codegen.vectors import VectorBuilder
from lanewise.graph.node import DType

_QUAD = 4  # shuffles are cheapest within 128 bits


def _swap(rows: list[Vector], distance: int, low: list[int], high: list[int]) -> list[Vector]:
    """Each row meets the one `distance` away; the first takes the `low` lanes of the pair."""
    return [
        rows[i & ~distance].shuffle(high if i & distance else low, rows[i | distance])
        for i in range(len(rows))
    ]


def _within_quads(rows: list[Vector]) -> list[Vector]:
    """Transposes each square of four rows by four lanes where it lies."""
    lanes = rows[0].lanes

    def in_each_quad(*picks: int, length: int = lanes) -> list[int]:
        return [quad + pick for quad in range(0, length, _QUAD) for pick in picks]

    rows = _swap(rows, 1, in_each_quad(0, lanes, 1, lanes + 1), in_each_quad(2, lanes + 2, 3, lanes + 3))
    rows = _swap(rows, 2, in_each_quad(0, 1, lanes, lanes + 1), in_each_quad(2, 3, lanes + 2, lanes + 3))
    return [rows[row] for row in in_each_quad(0, 2, 1, 3, length=len(rows))]


def transpose(vectors: Sequence[Vector]) -> list[Vector]:
    """Lane j of row i becomes lane i of row j. Missing rows give lanes of no meaning."""
    lanes = vectors[0].lanes
    rows = _within_quads([*vectors, *[vectors[0].named("poison")] * (lanes - len(vectors))])
    distance = _QUAD
    while distance < lanes:
        low = [lanes + lane - distance if lane & distance else lane for lane in range(lanes)]
        rows = _swap(rows, distance, low, [lane + distance for lane in low])
        distance *= 2
    return rows


def load_transposed(k: VectorBuilder, runs: Sequence[Pointer], length: int, dtype: DType) -> list[Vector]:
    """Element j of run i becomes lane i of vector j. Where they can, loads do the moves between quads."""
    if len(runs) < k.lanes or length % _QUAD:
        return transpose([k.load_constant(run, length, dtype) for run in runs])[:length]
    rows = [
        k.join([k.load_run(run + start, _QUAD, dtype) for run in runs[row::_QUAD]])
        for start in range(0, length, _QUAD)
        for row in range(_QUAD)
    ]
    return _within_quads(rows)
