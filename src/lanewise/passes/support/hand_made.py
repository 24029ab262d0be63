"""Guesses whether weights were made by hand, as a box or Sobel filter is.

A model may rely on the exact results of such weights, and never on those of trained ones.
"""

import numpy as np

from lanewise.graph.node import Array, Constant, Node, topological_order
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.tables import Tabulated

_UNIT = 2.0**-8  # its multiples, like a blur's sixteenths, give exact sums of small integers
_SAMPLE = 64  # weights
_FLAT_RESPONSE = 1e-6  # of the largest weight: what rounding leaves of taps that add up to zero


def has_exact_sums(weights: Node) -> bool:
    """Whether rounding around them can matter. Any layer may be asked, so it reads only a sample."""
    while weights.op.moves_data or len(weights.inputs) == 1:
        weights = weights.inputs[0]
    return isinstance(weights.op, Constant) and bool(_are_exact(weights.op.array.flat[:_SAMPLE]).all())


def hand_made(filters: Node) -> str | None:
    """What shows that some filter gives exact zeros, which a method that mixes or rounds inputs would lose.

    It reads every weight, and often mistakes a small trained filter, so the passes do not ask it.
    A scale that was folded into the weights would hide what they are, yet leaves a zero sum zero.
    """
    if any(isinstance(node.op, Tabulated) for node in topological_order([filters])):
        return "follows from a formula"  # as a Fourier transform's does, whose quiet bins need every bit
    unscaled = filters
    while isinstance(unscaled.op, Map):
        alike = [x for x in unscaled.inputs if (x.shape, x.dtype) == (filters.shape, filters.dtype)]
        if not alike:
            break
        unscaled = alike[0]
    return unscaled.fact(_evidence) or filters.fact(_evidence)


def _are_exact(weights: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(weights % _UNIT == 0)


def _evidence(weights: Array) -> str | None:
    filters, taps = weights.reshape(len(weights), -1), weights.reshape(*weights.shape[:2], -1)
    high, low = filters.max(axis=1), filters.min(axis=1)
    exact = _are_exact(high) & _are_exact(low)
    exact[exact] = _are_exact(filters[exact]).all(axis=1)
    kinds = {"is in multiples of 1/256": exact, "has weights of one sign": (low >= 0) | (high <= 0)}
    if taps.shape[2] > 1:
        peaks = np.abs(taps).max(axis=1)
        with np.errstate(invalid="ignore"):
            response = np.abs(taps @ np.ones(taps.shape[2], taps.dtype)).max(axis=1)
        kinds["leaves out a tap"] = peaks.min(axis=1) == 0
        kinds["gives zero for any flat image"] = response <= _FLAT_RESPONSE * peaks.max(axis=1)
    alive = np.maximum(high, -low) > np.finfo(np.float32).eps * max(high.max(), -low.min())
    return next((kind for kind, found in kinds.items() if (found & alive).any()), None)
