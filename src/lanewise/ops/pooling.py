"""Maximum and average pooling."""

from lanewise.errors import InputError
from lanewise.graph.compositions import average_pool, ceiled
from lanewise.graph.node import Array, Node
from lanewise.graph.operators.arrays import ToLayout
from lanewise.graph.operators.spatial import Pool
from lanewise.ops import arguments, layouts
from lanewise.ops.arguments import Padding, Pair
from lanewise.ops.running import Runner


def max_pool2d(
    x: Array,
    kernel: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    *,
    channels: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """The largest value under each window. Padding never wins. `stride` is `kernel` by default."""
    return _pools.run(x, out, threads, False, kernel, stride, padding, ceil_mode, False, layout, channels)


def avg_pool2d(
    x: Array,
    kernel: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    *,
    count_include_pad: bool = True,
    channels: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """The mean under each window. What `ceil_mode` adds never counts towards the divisor."""
    return _pools.run(
        x, out, threads, True, kernel, stride, padding, ceil_mode, count_include_pad, layout, channels
    )


@Runner
def _pools(
    x: Node,
    average: bool,
    kernel: Pair,
    stride: Pair | None,
    padding: Padding,
    ceil_mode: bool,
    count_padding: bool,
    layout: str,
    channels: int | None,
) -> Node:
    taps = arguments.pair("kernel", kernel)
    window, same = arguments.window(taps, taps if stride is None else stride, padding, 1)
    if any(max(axis.before, axis.after) >= axis.taps for axis in (window.rows, window.columns)):
        raise InputError(f"padding {padding} must be less than kernel {kernel}, or a window holds no pixel")
    ceil_mode = arguments.flag("ceil_mode", ceil_mode) and not same
    count_padding = arguments.flag("count_include_pad", count_padding)
    x = layouts.image(x, layout, channels)
    if same:
        window = arguments.fitted("kernel", window, same, x.shape[2:])
    full = arguments.fitted("kernel", ceiled(window, x) if ceil_mode else window, False, x.shape[2:])
    y = average_pool(x, window, count_padding, ceil_mode) if average else Pool("max", full)(x)
    return ToLayout(layouts.named(layout))(y)
