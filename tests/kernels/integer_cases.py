"""Families of integer products. Their results are int32 sums, so they must equal their meaning exactly."""

import itertools
from functools import partial

import numpy as np

from lanewise.graph.node import FLOAT, INT8, INT16, INT32, UINT8, constant
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.operators.quantised import Dequantise, Integer, Quantise
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.window import Window, WindowAxis
from tests.support.graphs import dynamic, graph_of, on_images, square, tensor, unfixed

ZERO_POINTS = [(UINT8, 0), (INT8, 127), (UINT8, 131), (INT8, -128), (UINT8, 255), (INT8, -3), (INT8, 0)]
WEIGHT_RANGES = [(-128, 127), (0, 255), (-255, 0), (-127, 127), (-100, 155)]  # less their zero point


def extreme(low, high, *shape):
    """Half of them are at the ends of the range."""
    spread = (high - low) // 2
    return np.random.default_rng(shape).integers(low - spread, high + spread, shape).clip(low, high)


def centred(x, dtype, zero):
    """Quantised values less their zero point. Noise is quantised so finely that much of it saturates."""
    zero = constant(zero, FLOAT)
    stored = Quantise(dtype, divides=True)(x, constant(2**-8, FLOAT), zero) if x.dtype == FLOAT else x
    return Dequantise(dtype)(stored, constant(1, FLOAT), zero)


def sums(x, op, weights, dtype, zero):
    outputs = len(weights) if isinstance(op, Conv) else weights.shape[1] * op.groups
    bias = constant(extreme(-99_999, 99_999, outputs), INT32)
    return Integer(op)(centred(x, dtype, zero), constant(weights, INT16), bias, constant(0, FLOAT))


def layer(op, inputs, outputs, number):
    """Successive numbers take other zero points and weights."""
    dtype, zero = ZERO_POINTS[number % len(ZERO_POINTS)]
    first, second = (outputs, inputs) if isinstance(op, Conv) else (inputs, outputs)
    shape = (first, second // op.groups, op.window.rows.taps, op.window.columns.taps)
    weights = extreme(*WEIGHT_RANGES[number % len(WEIGHT_RANGES)], *shape)
    return partial(sums, op=op, weights=weights, dtype=dtype, zero=zero)


def integer_convolution(lanes):
    uneven = Window(WindowAxis(2, 3, 2, 0, 3), WindowAxis(4, 2, 1, 3, 1))
    all_padding = Window(WindowAxis(2, 1, 1, 3, 3), WindowAxis(3, 1, 2, 6, 5))
    layers = [
        (Conv(Window(), 1), 2 * lanes + 3, 2 * lanes + 1),
        (Conv(square(3, 2), 1), 3, lanes),
        (Conv(uneven, 1), lanes + 1, 3),
        (Conv(all_padding, 1), 2, lanes + 1),
        (Conv(square(3), 3), 15, 6),
        (Conv(square(3), lanes + 1), lanes + 1, lanes + 1),
        (Conv(uneven, 3), 3, 6),
        (ConvTranspose(square(3, 2), 1), 5, lanes + 2),
        (ConvTranspose(square(4, 2, pad=1), 3), 3, 3),
    ]
    for number, (op, inputs, outputs) in enumerate(layers):
        for width in (2, 5, 17):  # which share their code
            shape = dynamic(1 + width % 2, inputs, 3 + width % 4, width)
            yield on_images(layer(op, inputs, outputs, number), shape, number % 2)
    for number, dtype in enumerate((UINT8, INT8)):  # the caller's own bytes, of which none may be over-read
        build = layer(Conv(Window(), 1), 5, lanes, number)
        yield graph_of(build, tensor(1, 5, 1, 1, dtype=dtype))


def integer_matrices(lanes):
    def product(a, b, left, right):
        return Integer(MatMul())(centred(a, *left), centred(b, *right))

    sizes = [(1, 1, 1), (7, lanes + 1, 2 * lanes + 1), (unfixed(5), unfixed(3), unfixed(40))]
    for (rows, depth, columns), (left, right) in zip(sizes, itertools.pairwise(ZERO_POINTS), strict=False):
        build = partial(product, left=left, right=right)
        yield graph_of(build, tensor(2, 1, rows, depth), tensor(3, depth, columns))
