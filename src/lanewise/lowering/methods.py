"""First phase: by which method each convolution is computed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.codegen.products import FLOAT32, Product
from lanewise.graph.node import Array, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.kernels.winograd import POINTS
from lanewise.targets import Target
from lanewise.tuning import costs
from lanewise.tuning.chooser import Chooser

_FRACTION_STEPS = 256  # weights in such steps, like a blur's sixteenths, give exact sums of small integers


class Method(NamedTuple):
    product: Product
    winograd: int = 0  # the size of its tiles; 0 for the direct method


def choose_methods(nodes: Sequence[Node], target: Target, chooser: Chooser) -> dict[Node, Method]:
    methods = {}
    for node in nodes:
        if isinstance(op := Fused.of(node).producer, Conv | ConvTranspose):
            candidates = {method: _cost(method, node, target) for method in _candidates(node, op)}
            methods[node] = chooser.pick("method", candidates)
    return methods


def _candidates(node: Node, op: Conv | ConvTranspose) -> Iterator[Method]:
    yield Method(FLOAT32)
    dense_3x3 = all((slide.taps, slide.stride, slide.dilation) == (3, 1, 1) for slide in op.window)
    if isinstance(op, Conv) and op.groups == 1 and dense_3x3 and not _must_be_exact(node.inputs[1]):
        yield from [Method(FLOAT32, size) for size in POINTS]


def _cost(method: Method, node: Node, target: Target) -> float:
    _, depth, rows, columns = node.inputs[1].shape
    itemsize = method.product.weight.itemsize
    return costs.convolution_method(
        method.winograd, rows * columns, depth, node.shape, target.lanes, itemsize
    )


def _must_be_exact(weights: Node) -> bool:
    """A scale that was folded into the weights would hide what they are, yet leaves a zero sum zero."""
    unscaled = weights
    while isinstance(unscaled.op, Map):
        alike = [x for x in unscaled.inputs if (x.shape, x.dtype) == (weights.shape, weights.dtype)]
        if not alike:
            break
        unscaled = alike[0]
    return unscaled.fact(_has_exact_filter) or weights.fact(_has_exact_filter)


def _has_exact_filter(weights: Array) -> bool:
    """Whether a filter counts or averages, as those made by hand do. Models rely on its exact results.

    Winograd's method gives nearly zero where such a filter gives zero. A trained filter is of neither kind.
    """
    filters = weights.reshape(len(weights), -1)
    high, low = filters.max(axis=1), filters.min(axis=1)
    alive = np.maximum(high, -low) > np.finfo(np.float32).eps * max(high.max(), -low.min())
    one_sign = (low >= 0) | (high <= 0)
    in_steps = (high * _FRACTION_STEPS % 1 == 0) & (low * _FRACTION_STEPS % 1 == 0)
    in_steps[in_steps] = (filters[in_steps] * _FRACTION_STEPS % 1 == 0).all(axis=1)
    return bool((alive & (one_sign | in_steps)).any())
