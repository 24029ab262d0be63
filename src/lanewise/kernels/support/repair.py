"""Finds the tiles that Winograd's method has spoilt, and computes them again directly.

In float32 the transforms mix all the pixels of a tile. So every output gets the rounding error of the largest
input, and any NaN or infinity, even if that input lies outside its own window.
"""

from typing import Generic, NamedTuple

from lanewise.codegen.values import Flag, Index, Scalar, Vector
from lanewise.graph.node import INT32
from lanewise.kernels.arguments import Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Image, ImageArgument, Layout, Output, Weights, WeightsArgument
from lanewise.kernels.support.rows import combined_lanes

# As integers, the bits of magnitudes are in the order of their values, with infinity and then NaN last.
_MAGNITUDE_BITS, _INFINITY_BITS = 0x7FFFFFFF, 0x7F800000
_FACTOR_OF_TWO = 1 << 23
# Ranges among a tile's outputs, in factors of two: for all channels, by whether the format is lossy,
# and for a single channel of a tile that also holds a large output.
_WIDEST_RANGE, _WIDEST_LOSSY_RANGE, _WIDEST_OWN_RANGE = 10, 7, 17
_LARGE_BITS = (127 + 12) * _FACTOR_OF_TWO
_TAPS = 3


class Magnitudes:
    """The least and the greatest among a tile's outputs before their bias, for each channel of a vector."""

    def __init__(self, k: KernelBuilder) -> None:
        self.k = k
        self.bounds = [k.splat(_MAGNITUDE_BITS, INT32), k.splat(0, INT32)]

    def include(self, value: Vector) -> None:
        (least, greatest), magnitude = self.bounds, value.bitcast(INT32) & _MAGNITUDE_BITS
        self.bounds[:] = least.at_most(magnitude), greatest.at_least(magnitude)

    def are_suspect(self, is_lossy: bool) -> Flag:
        """One channel can be near zero by chance. Where a window misses a huge input, they all are small.

        A pruned filter can miss it in one channel alone, which takes a far wider range to tell from chance.
        """
        (least, greatest), peak = self.bounds, combined_lanes("max", self.bounds[1])
        widest = _WIDEST_LOSSY_RANGE if is_lossy else _WIDEST_RANGE
        keeps_its_digits = ~(least < peak - widest * _FACTOR_OF_TWO) & (peak < _INFINITY_BITS)
        is_drowned = (least < greatest - _WIDEST_OWN_RANGE * _FACTOR_OF_TWO) & (greatest > _LARGE_BITS)
        return ~self.k.any(keeps_its_digits) | self.k.any(is_drowned)


class OriginalArguments(NamedTuple, Generic[Word]):
    """The convolution as it is without the transforms."""

    image: ImageArgument[Word]
    height: Word
    width: Word
    depth: Word
    top: Word  # padding
    left: Word
    filters: WeightsArgument[Word]  # for each vector of outputs: [input channel][row][column][lane]


class DirectRows:
    """Computes a tile of `size` pixels a row at a time. Must be made outside every loop and branch."""

    def __init__(
        self, output: Output, layout: Layout, original: OriginalArguments[Scalar], bias: Weights, size: int
    ) -> None:
        self.k = k = output.k
        self.output, self.original, self.bias, self.size = output, original, bias, size
        self.image, self.filters = Image(k, layout, original.image), Weights(output, original.filters)
        self.padding, self.results = k.filled(k.splat(0), 1), k.local(size * k.lanes)

    def compute(self, y: Index, x: Index, vector: Index, count: int) -> None:
        """One vector of channels, of which `count` are real, at pixels `x` onwards."""
        k, original, image = self.k, self.original, self.image
        filters = self.filters.at(vector).to("float")
        sums = [k.load(self.bias.at(vector))] * self.size
        for tap in k.range(0, _TAPS**2, carry=sums):
            row, left = k.scalar(y + tap // _TAPS - original.top), k.scalar(x + tap % _TAPS - original.left)
            for channel in k.range(0, original.depth, carry=sums, nonempty=True):
                weight = k.load(filters + (channel * _TAPS**2 + tap) * k.lanes)
                first = image.at(row, left, channel // k.lanes) + channel % k.lanes
                for i in range(self.size):
                    is_inside = row.within(original.height) & (left + i).within(original.width)
                    pixel = k.select_pointer(is_inside, first + i * image.pixel_stride, self.padding)
                    sums[i] = k.broadcast(pixel).multiply_add(weight, sums[i])
        # By way of memory, so that the epilogue's code is written only once.
        k.store(k.join(sums), self.results)
        for column in k.range(0, k.min(self.size, self.output.extents.width - x), nonempty=True):
            self.output.store([k.load(self.results + column * k.lanes)], y, x + column, vector, count)
