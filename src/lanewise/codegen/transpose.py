"""Transposing a square of vectors in registers."""

from collections.abc import Sequence

from lanewise.codegen.values import Vector

_QUAD = 4  # shuffles are cheapest within 128 bits


def _swap(rows: list[Vector], distance: int, low: list[int], high: list[int]) -> list[Vector]:
    """Each row meets the one `distance` away; the first takes the `low` lanes of the pair."""
    return [
        rows[i & ~distance].shuffle(high if i & distance else low, rows[i | distance])
        for i in range(len(rows))
    ]


def transpose(vectors: Sequence[Vector]) -> list[Vector]:
    """Lane j of row i becomes lane i of row j. Missing rows give lanes of no meaning."""
    lanes = vectors[0].lanes
    rows = [*vectors, *[vectors[0].named("poison")] * (lanes - len(vectors))]

    def in_each_quad(*picks: int) -> list[int]:
        return [quad + pick for quad in range(0, lanes, _QUAD) for pick in picks]

    rows = _swap(rows, 1, in_each_quad(0, lanes, 1, lanes + 1), in_each_quad(2, lanes + 2, 3, lanes + 3))
    rows = _swap(rows, 2, in_each_quad(0, 1, lanes, lanes + 1), in_each_quad(2, 3, lanes + 2, lanes + 3))
    rows = [rows[row] for row in in_each_quad(0, 2, 1, 3)]
    distance = _QUAD
    while distance < lanes:
        low = [lanes + lane - distance if lane & distance else lane for lane in range(lanes)]
        rows = _swap(rows, distance, low, [lane + distance for lane in low])
        distance *= 2
    return rows
