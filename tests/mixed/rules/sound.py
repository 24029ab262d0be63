"""Fourier transforms and windows."""

import math

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import FLOAT
from tests.mixed.graph import need

COMPLEX = np.dtype(np.complex64)
WINDOWS = ("HannWindow", "HammingWindow", "BlackmanWindow")


def _transformed(count_of):
    """Of so many numbers at most. ONNX Runtime's sines are of angles that it has rounded to float32."""

    def bound(result, x, *others):
        count, gain = count_of(x.array.shape), 1
        if len(others) > 1 and others[1] and others[1].array.dtype == FLOAT:  # a window
            gain = bounds.largest(others[1].array)
        size = math.sqrt(count) * gain * bounds.largest(x.array) + bounds.largest(result)
        return count * gain * x.error + (16 + count) * bounds.ULP * size

    return bound


def _signal(g, ranks):
    """ONNX Runtime cannot take an empty one. A flat one may be a fill, which is folded for each size."""
    return g.pick([FLOAT], ranks, lambda x: all(array.size and np.ptp(array) for array in x.arrays))


def _with_parts(g, x, parts):
    real = g.add("Unsqueeze", x, g.ints([-1]))
    return real if parts == 1 else g.concat([real, g.operand(real.shapes, FLOAT)], -1)


def _window(g, length):
    if g.chance(0.5):
        return g.operand([(length,)] * g.calls, FLOAT)
    kind, bound = g.rng.choice(WINDOWS), lambda *_: 8 * bounds.ULP
    return g.add(kind, np.int64(length), bound=bound, dtype=FLOAT, periodic=g.one_of(0, 1))


def transform(g):
    need(g.is_onnx, "is not in this format")
    x = _signal(g, range(2, 5))
    axis, inverse, parts = g.rng.randrange(1, x.rank), g.one_of(0, 1), g.one_of(1, 2)
    length = g.one_of(None, None, None, 4, 10, 32, 263, 640)
    one_sided = parts == 1 + inverse and g.chance(0.6)
    if inverse and one_sided and length:  # unlike the reference, ONNX Runtime neither cuts nor pads the bins
        need(all(shape[axis] == length // 2 + 1 for shape in x.shapes))
    return g.add(
        "DFT",
        _with_parts(g, x, parts),
        length and np.int64(length),
        np.int64(g.one_of(axis, axis - x.rank - 1)),
        bound=_transformed(lambda shape: 2 * max(shape[axis], length or 0)),
        inverse=inverse,
        onesided=int(one_sided),
    )


def short_time_transform(g):
    need(g.is_onnx, "is not in this format")
    x, length = _signal(g, range(2, 5)), g.one_of(4, 6, 16, 40)
    x = g.add("Flatten", x)
    need(all(shape[1] >= length for shape in x.shapes))
    window = _window(g, length) if g.chance(0.7) else None
    return g.add(
        "STFT",
        _with_parts(g, x, 1) if g.chance(0.5) else x,
        np.int64(g.one_of(3, 4, 16)),
        window,
        np.int64(length),
        bound=_transformed(lambda shape: length),
        onesided=g.one_of(0, 1, 1),
    )


def spectrogram(g):
    """The complex tensors between its operators are judged only by what follows from them."""
    need(not g.is_onnx, "is not in this format")
    x, lengths = _signal(g, range(2, 5)), (g.one_of(1, 1, 2, 8), g.one_of(2, 8, 64, 1024))
    bound = _transformed(lambda shape: min(shape[-2], lengths[0]) * min(shape[-1], lengths[1]))
    z = g.add("RFFT2D", x, g.ints(lengths), bound=bound, dtype=COMPLEX, is_judged=False)
    if g.chance(0.5):
        z = g.add("RESHAPE", z, g.ints([-1, lengths[1] // 2 + 1]), is_judged=False)
    kinds = g.rng.sample(("COMPLEX_ABS", "REAL", "IMAG"), g.one_of(1, 1, 2))
    return [g.add(kind, z, bound=bounds.smooth(2), dtype=FLOAT) for kind in kinds]


RULES = (transform, short_time_transform, spectrogram)
