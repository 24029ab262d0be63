"""How far a right engine's result may be from the oracle's, in any element.

A bound takes the oracle's result and the samples of the node's operands. Zero demands the same bits,
and UNKNOWN says that the result cannot be judged.
"""

import math

import numpy as np

UNKNOWN = math.inf
ULP = 2.0**-23
SUM_SHARE = 16 * ULP  # of the length of a window times that of its filter, for any order or method
FAST_SHARE = 3e-4  # the same with precision="fast", from docs/precision.md


def largest(array):
    return float(np.abs(array.astype(np.result_type(array, np.float64))).max(initial=0))


def step_of(array):
    """The largest power of two, up to 1, of which every element is a multiple."""
    scaled = np.abs(array.astype(np.float64)).ravel() * 2.0**30
    if scaled.max(initial=0) >= 2.0**62 or (scaled % 1).any():
        return 0.0
    bits = int(np.bitwise_or.reduce(scaled.astype(np.int64), initial=1 << 30))
    return (bits & -bits) / 2.0**30


def is_power_of_two(array):
    return bool((np.frexp(array)[0] == 0.5).all())


def _are_exact(operands):
    return not any(x.error for x in operands if x)


def moved(result, *operands):
    """Each element is one of an operand's, or their largest or smallest."""
    return max([x.error for x in operands if x])


def joined(result, *operands):
    """Against the standard, ONNX Runtime joins an empty part that does not fit. It leaves a gap unwritten."""
    return moved(result, *operands) if result.size == sum([x.array.size for x in operands]) else UNKNOWN


def exact(result, *operands):
    """Determined to the bit, but discontinuous."""
    return 0.0 if _are_exact(operands) else UNKNOWN


def added(result, *operands):
    """docs/models.md promises that sums, products and quotients are rounded one by one."""
    if _are_exact(operands) or result.dtype.kind != "f":
        return exact(result, *operands)
    return sum([x.error for x in operands]) + ULP * largest(result)


def multiplied(result, a, b):
    if _are_exact((a, b)) or result.dtype.kind != "f":
        return exact(result, a, b)
    return a.error * (largest(b.array) + b.error) + b.error * largest(a.array) + ULP * largest(result)


def divided(result, a, b):
    """By a divisor of magnitude 1 or more."""
    if _are_exact((a, b)) or result.dtype.kind != "f":
        return exact(result, a, b)
    return 2 * (a.error + b.error * largest(a.array)) + ULP * largest(result)


def smooth(slope):
    """An approximated function of the first operand, no steeper than `slope`."""
    return lambda result, x, *_: slope * x.error + 16 * ULP * max(1, largest(result))


def interpolated(result, x, *_):
    """A mean with weights that follow from coordinates, whose own rounding grows with the extent."""
    return 2 * x.error + 8 * ULP * max(x.array.shape) * largest(x.array)


def compared(result, a, b):
    error = a.error + b.error
    gaps = np.abs(a.array.astype(np.float64) - b.array)
    return UNKNOWN if error and (gaps <= error).any() else 0.0


def summed(count_of, is_mean=False):
    """Of as many elements as `count_of(shape)` gives."""

    def bound(result, x, *_):
        if result.dtype.kind != "f":
            return exact(result, x)
        count = count_of(x.array.shape)
        total = count * largest(x.array)
        if not is_mean and not x.error and total < 2**24 * step_of(x.array):
            return 0.0
        error = count * x.error + (4 + math.sqrt(count)) * ULP * total
        return error / max(count, 1) if is_mean else error

    return bound


def totalled(axes, is_mean):
    """Along whole axes. An oracle that adds many equal terms in turn drifts, so its own error counts too."""
    usual = summed(lambda shape: math.prod(shape[axis] for axis in axes), is_mean)

    def bound(result, x, *_):
        if not (error := usual(result, x)) or result.dtype.kind != "f" or not result.size:
            return error
        true = (np.mean if is_mean else np.sum)(x.array, axes, np.float64)
        return error + largest(result.ravel() - true.ravel())

    return bound


def softmax(result, x, *_):
    """Also for its logarithm."""
    return (3 * x.error + 4 * ULP * (8 + largest(x.array))) * max(1, largest(result))


def normalised(axes, epsilon, is_centred=True):
    """With a gain of at most 2. Engines may find the variance as the mean square less the squared mean."""

    def bound(result, x, *_):
        if not result.size:
            return 0.0
        array, size = x.array.astype(np.float64), largest(x.array)
        spread = math.sqrt((array.var(axes) if is_centred else (array**2).mean(axes)).min() + epsilon)
        relative = (x.error + 8 * ULP * size) / spread + 8 * ULP * (size / spread) ** 2 * is_centred
        return 4 * relative * (1 + largest(result))

    return bound


def _norms(array, axes):
    """The largest sum of magnitudes, and the largest length, over these axes."""
    array = np.abs(array.astype(np.float64))
    return array.sum(axes).max(initial=0), math.sqrt((array**2).sum(axes).max(initial=0))


def product(is_fast, left_axes, right_axes, taps=1, right=1):
    """Sums of products over these axes of two operands, with `taps` pixels to a window. Then any bias."""

    def bound(result, *operands):
        a, b = operands[0], operands[right]
        biases = [x for x in operands[right + 1 :] if x]
        a_total, a_length = _norms(a.array, left_axes)
        b_total, b_length = _norms(b.array, right_axes)
        lengths = a_length * math.sqrt(taps) * b_length
        size = lengths + sum([largest(x.array) for x in biases])
        step = min([step_of(a.array) * step_of(b.array), *[step_of(x.array) for x in biases]])
        # docs/precision.md promises exact sums for weights in steps of 1/256.
        if _are_exact(operands) and size < 2**24 * step and step_of(b.array) >= 1 / 256:
            return 0.0
        carried = a.error * b_total + b.error * a_total * taps + sum([x.error for x in biases])
        return carried + SUM_SHARE * size + FAST_SHARE * lengths * is_fast

    return bound


def attention(result, query, key, value, *_):
    """With a scale of at most 1."""
    scores = product(False, -1, -1)(None, query, key)
    size = _norms(query.array, -1)[1] * _norms(key.array, -1)[1]
    return value.error + (3 * scores + 4 * ULP * (8 + size)) * largest(value.array)


def quantised(scale, ties_are_even):
    """Exact, unless a value is so near a tie that it may rightly round to either code."""

    def bound(result, x, *_):
        if not x.error and ties_are_even and is_power_of_two(scale):
            return 0.0
        stored = np.clip(x.array.astype(np.float64) / scale, -300, 300)
        error = x.error / scale + 2 * ULP * np.abs(stored)
        return math.ceil(error.max()) if (np.abs(stored % 1 - 0.5) <= error).any() else 0.0

    return bound


def dequantised(scale):
    rounding = 0 if is_power_of_two(scale) else 2 * ULP
    return lambda result, x, *_: x.error * largest(np.asarray(scale)) + rounding * largest(result)


def one_code(result, *operands):
    """Quantised values that engines work out in different fixed-point or float arithmetic."""
    return exact(result, *operands) + 1
