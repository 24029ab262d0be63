"""Einsum."""

import math

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import EXTENTS, FLOAT, INT32
from tests.mixed.graph import need


def _bound(equation, is_fast):
    def bound(result, *operands):
        if result.dtype.kind != "f" or not result.size:
            return bounds.exact(result, *operands)
        terms = bounds.largest(np.einsum(equation, *[np.ones(x.array.shape) for x in operands]))
        size = terms * math.prod([bounds.largest(x.array) for x in operands])
        carried = terms * math.prod([bounds.largest(x.array) + x.error for x in operands]) - size
        step = math.prod([bounds.step_of(x.array) for x in operands])
        if not (carried or is_fast) and size < 2**24 * step:
            return 0.0
        return carried + (bounds.SUM_SHARE + bounds.FAST_SHARE * is_fast) * size

    return bound


def einsum(g):
    """Each label has an extent for each call. ONNX Runtime gets some empty tensors wrong."""
    need(g.is_onnx)
    x = g.pick([FLOAT, FLOAT, INT32], range(1, 5), lambda x: all(map(all, x.shapes)))
    terms, operands = [list("abcd"[: x.rank])], [x]
    extents = {label: x.extents(axis) for axis, label in enumerate(terms[0])}
    extents |= {label: [g.rng.choice(EXTENTS)] * g.calls for label in "XY"}
    first, last = g.axis(x), g.axis(x)
    if x.extents(first) == x.extents(last) and g.chance(0.5):
        terms[0][first] = terms[0][last]
    for _ in range(g.one_of(0, 1, 1, 1, 2)):
        terms.append(g.rng.sample(list(extents), g.one_of(1, 2, 2, 3, 3)))
        axes = [[1] * g.calls if g.chance(0.1) else extents[label] for label in terms[-1]]
        operands.append(g.operand(list(zip(*axes, strict=True)), x.dtype))
    labels = sorted({label for term in terms for label in term})
    output = g.rng.sample(labels, g.rng.randint(len(labels) // 2, min(len(labels), 4)))
    equation = ",".join(map("".join, terms)) + "->" + "".join(output)
    return g.add("Einsum", *operands, bound=_bound(equation, g.is_fast), equation=equation)


RULES = (einsum,)
