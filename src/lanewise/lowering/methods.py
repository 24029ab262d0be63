"""First phase: by which method each convolution and matrix product is computed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.codegen.products import FLOAT32, WIDE
from lanewise.graph.node import FLOAT, INT16, Array, Node
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.quantised import Integer, largest_total
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.window import Window, WindowAxis
from lanewise.kernels.formats.dynamic_int16 import DEEPEST, SHALLOWEST, DynamicInt16
from lanewise.kernels.formats.format import Format
from lanewise.kernels.formats.plain import Float32, RunTimeMatrix
from lanewise.kernels.formats.table import FORMATS, formats_for
from lanewise.kernels.winograd import SIZES, exact_bits
from lanewise.shapes.sizes import ceil_div, fixed
from lanewise.targets import Target
from lanewise.tuning import costs
from lanewise.tuning.chooser import Chooser

_FRACTION_STEPS = 256  # weights in such steps, like a blur's sixteenths, give exact sums of small integers
_FLAT_RESPONSE = 1e-6  # of the largest weight: what rounding leaves of taps that add up to zero


class Method(NamedTuple):
    format: Format
    winograd: int = 0  # the size of its tiles; 0 for the direct method


def choose_methods(nodes: Sequence[Node], target: Target, chooser: Chooser) -> dict[Node, Method]:
    methods = {}
    for node in nodes:
        producer = Fused.of(node).producer
        if isinstance(op := producer.core, Conv | ConvTranspose):
            listed = (
                _integer_methods(node, op, target)
                if isinstance(producer, Integer)
                else _float_methods(node, op, target)
            )
            methods[node] = chooser.pick(
                "method", {method: _cost(method, node, op, target) for method in listed}
            )
        elif isinstance(op, MatMul):
            methods[node] = Method(RunTimeMatrix(formats_for(node.inputs[0].dtype, target)[0].product))
    return methods


def quantises_matrices(target: Target, chooser: Chooser, node: Node) -> bool:
    """For a product of two run-time tensors. The passes ask this, since quantising them is a rewrite."""
    narrow, depth = DynamicInt16.products(FLOAT, target), fixed(node.inputs[0].shape[-1]) or 0
    if not narrow or not SHALLOWEST <= depth <= DEEPEST:
        return False
    formats = Float32(FLOAT32), DynamicInt16(narrow[0])
    cycles = {Method(format): costs.matrix_method(format, node.shape, depth) for format in formats}
    return chooser.pick("method", cycles).format.is_lossy


def _float_methods(node: Node, op: Conv | ConvTranspose, target: Target) -> list[Method]:
    input, weights, *_ = node.inputs
    filters, (plain, *others) = op.filters(weights), formats_for(FLOAT, target)
    if op.is_depthwise(input.shape):
        return [Method(plain)]
    formats = [plain, *[format for format in others if not format.refusal(filters)]]
    sizes = (0, *SIZES) if _suits_winograd(op) else (0,)
    methods = [Method(format, size) for format in formats for size in sizes]
    return methods[:1] if len(methods) > 1 and _must_be_exact(filters) else methods


def _integer_methods(node: Node, op: Conv | ConvTranspose, target: Target) -> Iterator[Method]:
    """Each gives the exact sums."""
    input, weights, bias, *_ = node.inputs
    if op.is_depthwise(input.shape):
        # Sums of bytes start from minus the zero point's share, hence twice the bound.
        largest = 2 * 255 * op.filters(weights).fact(largest_total) + bias.fact(largest_total)
        yield Method(FORMATS[input.dtype][0](FLOAT32 if largest < 1 << 24 else WIDE))
        return
    yield from map(Method, formats_for(input.dtype, target))
    if _suits_winograd(op):
        largest, wide = 255 * weights.fact(_largest_one_sided_total), formats_for(INT16, target)[0]
        yield from [Method(wide, size) for size in SIZES if largest < 1 << exact_bits(size) - 1]


def _largest_one_sided_total(weights: Array) -> int:
    """Centred values lie in a range of 255 that holds zero, so no sum is above 255 times this."""
    return max(largest_total(np.maximum(weights, 0)), largest_total(np.minimum(weights, 0)))


def _suits_winograd(op: Conv | ConvTranspose) -> bool:
    dense_3x3 = all((slide.taps, slide.stride, slide.dilation) == (3, 1, 1) for slide in op.window)
    return isinstance(op, Conv) and op.groups == 1 and dense_3x3


def _cost(method: Method, node: Node, op: Conv | ConvTranspose, target: Target) -> float:
    depth, window = op.filters(node.inputs[1]).shape[1], op.window
    if isinstance(op, ConvTranspose):  # about the window of one phase
        window = Window(*[WindowAxis(ceil_div(slide.taps, slide.stride)) for slide in window])
    return costs.convolution_method(method.format, method.winograd, window, depth, node.shape, target.lanes)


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
    """Whether a filter counts, averages or takes differences, as those made by hand do.

    Models rely on its zeros, where Winograd's method gives nearly zero. No trained filter is of these kinds.
    """
    filters = weights.reshape(len(weights), -1)
    high, low = filters.max(axis=1), filters.min(axis=1)
    alive = np.maximum(high, -low) > np.finfo(np.float32).eps * max(high.max(), -low.min())
    one_sign = (low >= 0) | (high <= 0)
    in_steps = (high * _FRACTION_STEPS % 1 == 0) & (low * _FRACTION_STEPS % 1 == 0)
    in_steps[in_steps] = (filters[in_steps] * _FRACTION_STEPS % 1 == 0).all(axis=1)
    return bool((alive & (one_sign | in_steps | _are_stencils(weights))).any())


def _are_stencils(weights: Array) -> Array:
    """For each filter, whether it leaves out a tap, or gives zero for any flat image. No scale hides that."""
    taps = weights.reshape(*weights.shape[:2], -1)
    if taps.shape[2] == 1:
        return np.zeros(len(taps), bool)
    peaks = np.abs(taps).max(axis=1)
    with np.errstate(invalid="ignore"):
        response = np.abs(taps @ np.ones(taps.shape[2], taps.dtype)).max(axis=1)
    return np.asarray((peaks.min(axis=1) == 0) | (response <= _FLAT_RESPONSE * peaks.max(axis=1)))
