"""Convolutions, pools and resizing, on tensors of rank 4."""

import math
from dataclasses import dataclass

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import CHANNELS, EIGHT_BIT, FLOAT
from tests.mixed.graph import need

SAME, VALID = 0, 1  # TFLite's paddings


def pick_image(g, dtypes=(FLOAT,)):
    def is_image(x):
        has_pixels = all(x.least(axis) for axis in g.format.SPATIAL_AXES)
        return has_pixels and 0 < (x.shape[g.format.CHANNEL_AXIS] or 0) <= 128

    return g.pick(dtypes, [4], is_image)


@dataclass(frozen=True)
class Convolution:
    """The geometry of a layer, which the float rule and the quantised ones share."""

    kind: str  # dense, depthwise, grouped or transposed
    channels: int
    filters: int
    groups: int
    taps: tuple[int, int]
    stride: int
    dilation: int
    is_padded: bool

    @classmethod
    def draw(cls, g, x, kinds=("dense", "dense", "dense", "depthwise", "grouped", "transposed")):
        kind, channels = g.rng.choice(kinds), x.shape[g.format.CHANNEL_AXIS]
        if channels >= 16 and g.chance(0.25):  # wide enough for Winograd's method
            return cls("dense", channels, g.one_of(24, 32, 48), 1, (3, 3), 1, 1, True)
        filters, groups = g.rng.choice(CHANNELS), 1
        if kind == "depthwise":
            filters, groups = channels * g.one_of(1, 1, 1, 2), channels
        elif kind == "grouped":
            need(channels % 2 == 0)
            filters, groups = 2 * g.one_of(2, 4, 8, 16), 2
        taps = g.one_of((1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (3, 3), (2, 2), (1, 3), (5, 5))
        stride = g.one_of(1, 2, 2) if kind == "transposed" else g.one_of(1, 1, 1, 2)
        dilation = 2 if kind != "transposed" and stride == 1 and g.chance(0.1) else 1
        fits = all(
            x.least(axis) > dilation * (n - 1) for axis, n in zip(g.format.SPATIAL_AXES, taps, strict=True)
        )
        return cls(kind, channels, filters, groups, taps, stride, dilation, not fits or g.chance(0.7))

    @property
    def depth(self):
        return self.channels // self.groups * math.prod(self.taps)

    def weight_shape(self, g):
        inputs = self.channels // self.groups
        if g.is_onnx:
            pair = (inputs, self.filters) if self.kind == "transposed" else (self.filters, inputs)
            return *pair, *self.taps
        return (
            (1, *self.taps, self.filters) if self.kind == "depthwise" else (self.filters, *self.taps, inputs)
        )

    def filter_axis(self, g):
        return int(self.kind == "transposed") if g.is_onnx else 3 * (self.kind == "depthwise")

    def onnx_attributes(self):
        totals = [self.dilation * (n - 1) * self.is_padded for n in self.taps]
        pads = [n // 2 for n in totals] + [n - n // 2 for n in totals]
        return {
            "group": self.groups,
            "strides": [self.stride] * 2,
            "dilations": [self.dilation] * 2,
            "pads": pads,
        }

    def add(self, g, x, weights, bias, bound=None, grid=None, **keywords):
        """In TFLite the operands may be quantised."""
        filter_axes = tuple(axis for axis in range(4) if axis != self.filter_axis(g))
        bound = bound or bounds.product(g.is_fast, g.format.CHANNEL_AXIS, filter_axes, math.prod(self.taps))
        if g.is_onnx:
            kind = "ConvTranspose" if self.kind == "transposed" else "Conv"
            return g.add(kind, x, weights, bias, bound=bound, **self.onnx_attributes(), **keywords)
        fields = {"strideH": self.stride, "strideW": self.stride, "dtype": x.dtype, "grid": grid, **keywords}
        if self.kind == "transposed":
            return self._add_tflite_transposed(g, x, weights, bias, bound, fields)
        fields |= {"padding": SAME if self.is_padded else VALID, "fusedActivationFunction": g.one_of(0, 0, 1)}
        fields |= {"dilationHFactor": self.dilation, "dilationWFactor": self.dilation, "bound": bound}
        if self.kind == "depthwise":
            fields |= {"options": "DepthwiseConv2D", "depthMultiplier": self.filters // self.channels}
            return g.add("DEPTHWISE_CONV_2D", x, weights, bias, **fields)
        return g.add("CONV_2D", x, weights, bias, options="Conv2D", **fields)

    def _add_tflite_transposed(self, g, x, weights, bias, bound, fields):
        if None in x.shape:
            scaled = g.arithmetic("Mul", g.shape_of(x), g.ints([1, self.stride, self.stride, 0]))
            shape = g.arithmetic("Add", scaled, g.ints([0, 0, 0, self.filters]))
        else:
            shape = g.ints([x.shape[0], x.shape[1] * self.stride, x.shape[2] * self.stride, self.filters])
        fields["bound"] = lambda result, _, weights, x, bias: bound(result, x, weights, bias)
        return g.add(
            "TRANSPOSE_CONV", shape, weights, x, bias, options="TransposeConv", padding=SAME, **fields
        )


def convolution(g, x=None):
    x = x or pick_image(g)
    layer = Convolution.draw(g, x)
    shape = layer.weight_shape(g)
    weights = (
        g.input([shape] * g.calls, FLOAT) if g.chance(0.03) else g.weights(g.filters(shape, layer.depth))
    )
    return layer.add(g, x, weights, None if g.is_onnx and g.chance(0.3) else g.random([layer.filters]))


def block(g):
    """Layers in a row, which lanewise may run as one chain, and at times a residual sum."""
    layers = [pick_image(g)]
    for _ in range(g.one_of(2, 2, 3)):
        y = convolution(g, layers[-1])
        layers.append(g.either("Relu", "RELU", y) if g.chance(0.5) else y)
    *earlier, y = layers
    alike = [x for x in earlier if x.shapes == y.shapes]
    return g.arithmetic("Add", y, alike[0]) if alike else y


def pool(g):
    is_max = g.chance(0.5)
    x = pick_image(g, (FLOAT, *EIGHT_BIT) if is_max or not g.is_onnx else (FLOAT,))
    taps, stride = g.one_of((2, 2), (3, 2), (3, 1), (2, 1))
    is_padded = g.chance(0.5) or any(x.least(axis) < taps for axis in g.format.SPATIAL_AXES)
    bound = bounds.summed(lambda _: taps * taps, is_mean=True)
    if is_max:
        bound = bounds.moved
    if g.is_onnx:
        pads = [(taps - 1) // 2 * is_padded] * 2 + [taps // 2 * is_padded] * 2
        attributes = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": pads}
        attributes |= {"ceil_mode": g.one_of(0, 0, 1)} if is_max else {"count_include_pad": g.one_of(0, 1)}
        return g.add("MaxPool" if is_max else "AveragePool", x, bound=bound, **attributes)
    need(x.dtype == FLOAT or x.grid)
    fields = {"filterHeight": taps, "filterWidth": taps, "strideH": stride, "strideW": stride}
    fields |= {"options": "Pool2D", "padding": SAME if is_padded else VALID}
    return g.add("MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D", x, bound=bound, **fields)


def global_pool(g):
    x = pick_image(g)
    first, second = g.format.SPATIAL_AXES
    bound = bounds.totalled((first, second), is_mean=True)
    if g.is_onnx:
        return g.add("GlobalAveragePool", x, bound=bound)
    return g.add("MEAN", x, g.ints([first, second]), bound=bound, options="Reducer", keepDims=True)


def resize(g):
    """Nearest neighbours only by powers of two: otherwise a coordinate can round to either pixel."""
    is_nearest = g.chance(0.5)
    x = pick_image(g, (FLOAT, *EIGHT_BIT) if is_nearest else (FLOAT,))
    bound = bounds.moved if is_nearest else bounds.interpolated
    factors = g.one_of((2, 2), (2, 2), (1, 2), (4, 2) if is_nearest else (3, 2))
    if g.is_onnx and g.chance(0.2) and all(n % 2 == 0 for n in x.extents(2) + x.extents(3)):
        factors = 0.5, 0.5
    if g.is_onnx:
        coordinates = g.one_of("half_pixel", "asymmetric", "half_pixel" if is_nearest else "align_corners")
        mode = "nearest" if is_nearest else "linear"
        scales = np.float32([1, 1, *factors])
        return g.add(
            "Resize", x, None, scales, bound=bound, mode=mode, coordinate_transformation_mode=coordinates
        )
    if None in x.shape[1:3]:
        size = g.arithmetic("Mul", g.add("GATHER", g.shape_of(x), g.ints([1, 2])), g.ints(factors))
    else:
        size = g.ints(np.multiply(x.shape[1:3], factors))
    kind = "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR"
    options = "ResizeNearestNeighbor" if is_nearest else "ResizeBilinear"
    return g.add(kind, x, size, bound=bound, options=options, halfPixelCenters=g.chance(0.5))


def batch_normalisation(g):
    x = pick_image(g)
    gain, bias, mean = (np.clip(g.random([x.shape[1] or 1]), -2, 2) for _ in range(3))

    def bound(result, x, *_):
        return 2 * x.error + 16 * bounds.ULP * (2 + bounds.largest(x.array))

    return g.either("BatchNormalization", None, x, gain, bias, mean, np.abs(mean) + 1, bound=bound)


RULES = (*[convolution] * 4, *[block] * 3, pool, pool, global_pool, resize, batch_normalisation)
