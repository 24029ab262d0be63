"""Chains that go in several bands, so that rows are moved up between them."""

from lanewise.graph.operators.spatial import Conv, Pool
from lanewise.tuning.chooser import Chooser
from tests.kernels.integer_cases import layer
from tests.support.graphs import conv, depthwise, on_images, square

TINY_CACHE = 1024


class LongestChains(Chooser):
    def pick(self, decision, costs, margin=1.0):
        return min(costs) if decision == "fusion" else super().pick(decision, costs, margin)


def banded_chains(lanes):
    """Rows of floats and of quantised values, whose odd lengths are no whole number of cache lines."""
    channels = 2 * lanes + 1
    integer_layer = layer(Conv(square(3), 1), channels, 3, 1)

    def floats(x):
        return depthwise(depthwise(conv(x, channels), square(5)), square(3, 2))

    def quantised(x):
        return integer_layer(Pool("max", square(3))(x))

    for width in (13, 97):
        for build in (floats, quantised):
            yield on_images(build, (2, channels, 400 // width + 5, width), channels_last=True)
