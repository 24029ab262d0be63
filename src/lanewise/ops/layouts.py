"""The layouts of callers' arrays by name, and the check that an array is in one."""

from lanewise.errors import InputError
from lanewise.graph.node import Node
from lanewise.graph.operators.arrays import ArrayLayout, FromLayout
from lanewise.ops.arguments import chosen, whole
from lanewise.shapes.sizes import specialise

_LAYOUTS = {
    **{name: ArrayLayout(name) for name in ("NCHW", "NHWC", "NWHC")},
    **{f"NHWC{block}": ArrayLayout("NHWC", block) for block in (4, 8, 16)},
    **{f"NC{block}HW{block}": ArrayLayout("NCHWc", block) for block in (4, 8, 16)},
    "NCHW44": ArrayLayout("NCHWc", 4),
    "C8HWN8": ArrayLayout("CHWNc", 8),
}


def named(layout: str, argument: str = "layout") -> ArrayLayout:
    return chosen(argument, layout, _LAYOUTS)


def channel_counts(x: Node, name: str) -> range:
    """Those that the array could hold, the largest first."""
    layout = named(name)
    sizes, block = dict(zip(layout.axes, x.shape, strict=False)), layout.block
    if x.rank != len(layout.axes) or sizes.get("c", block) != block:
        axes = ", ".join(layout.axes).replace("C", f"C/{block}" if layout.blocked else "C")
        raise InputError(f"x has shape {x.shape}, but layout {name} is ({axes.replace('c', str(block))})")
    lanes = specialise(sizes["C"] * sizes.get("c", 1))
    if lanes % block:
        raise InputError(f"x has {lanes} channels, but layout {name} has a multiple of {block}")
    if 0 in (lanes, sizes["H"], sizes["W"]):
        raise InputError(f"x has shape {x.shape}, but an image needs channels, rows and columns")
    return range(lanes, lanes - block, -1)


def describe(x: Node, name: str) -> str:
    counts = channel_counts(x, name)
    held = f"{counts[-1]} to {counts[0]}" if len(counts) > 1 else counts[0]
    return f"x of shape {x.shape} holds {held} channels in layout {name}"


def image(x: Node, name: str, channels: int | None) -> Node:
    """The one that the array holds."""
    counts = channel_counts(x, name)
    channels = counts[0] if channels is None else whole("channels", channels, 1)
    if channels not in counts:
        raise InputError(f"channels is {channels}, but {describe(x, name)}")
    return FromLayout(named(name), channels)(x)
