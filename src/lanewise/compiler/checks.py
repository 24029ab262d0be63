"""What each phase must hand to the next. A breach is a bug in lanewise, and must never reach native code.

The checks read sizes as they are in the call that is being planned, and so add no guard.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lanewise.graph.node import Graph, Node
from lanewise.lowering.calls import KernelCall, Sweep
from lanewise.lowering.layouts.site import NodeViews
from lanewise.lowering.views import Buffer, View
from lanewise.shapes.sizes import Dim, FixedShape, Shape, peek


class BrokenPlan(AssertionError):
    pass


class _Reach(NamedTuple):
    """Where a view's elements lie in its buffer, in bytes."""

    start: int
    end: int
    size: int


def check_layouts(layouts: Mapping[Node, NodeViews]) -> None:
    """Each node's view has the node's shape and type, and every view lies in its buffer."""
    for node, views in layouts.items():
        output = views.output
        if (_shape(output.shape), output.dtype) != (_shape(node.shape), node.dtype):
            raise BrokenPlan(f"{node} has a view of {output.dtype} {output.shape}")
        for view in (output, *views.inputs, *views.operands, *[copy.output for copy in views.copies]):
            _check_bounds(view, node.origin)


def check_calls(calls: Sequence[KernelCall], outputs: Sequence[View]) -> None:
    """No call writes outside a buffer, or to an input or a constant. Together they fill every output."""
    written: dict[Buffer, set[_Reach]] = {}  # a set, since a scatter writes over the copy of its data
    for call in calls:
        for view in _written_by(call):
            _check_bounds(view, call.origin)
            if view.buffer.kind not in ("arena", "output"):
                raise BrokenPlan(f"{call.origin} writes to a buffer of kind {view.buffer.kind}")
            if view.buffer.kind == "output":
                written.setdefault(view.buffer, set()).add(_reach(view))
    for position, output in enumerate(outputs):
        done, needed = sum([reach.size for reach in written.get(output.buffer, ())]), _reach(output).size
        if done < needed:
            raise BrokenPlan(f"only {done} of the {needed} bytes of output {position} are written")


def check_images(batch: Graph, image: Graph, images: Dim) -> None:
    """So many runs of the graph for one image read and write exactly the tensors of the batch."""
    for whole, part in zip(batch.inputs + batch.outputs, image.inputs + image.outputs, strict=True):
        count, *rest = _shape(part.shape)
        if _shape(whole.shape) != (peek(images) * count, *rest):
            raise BrokenPlan(f"{images} images like {part} do not make {whole}")


def _written_by(call: KernelCall) -> Iterator[View]:
    if isinstance(call, Sweep):
        yield call.views[0]
    else:
        yield from [stage.output for stage in (call, *call.siblings)]


def _check_bounds(view: View, origin: tuple[str, ...]) -> None:
    start, end, size = _reach(view)
    if size and not 0 <= start < end <= peek(view.buffer.size):
        raise BrokenPlan(f"{origin} has a view of bytes {start} to {end} in a buffer of {view.buffer.size}")


def _reach(view: View) -> _Reach:
    """The spare lanes of a padded view count towards its ends, as kernels may access them."""
    shape, itemsize = _shape(view.shape), view.dtype.itemsize
    first = last = peek(view.offset)
    for axis, (extent, stride) in enumerate(zip(shape, _shape(view.strides), strict=True)):
        steps = extent - 1
        if axis == view.blocked:
            steps, lane = divmod(steps, view.block)
            last += view.block - 1 if view.padded else lane
        first, last = first + min(steps * stride, 0), last + max(steps * stride, 0)
    return _Reach(first * itemsize, (last + 1) * itemsize, math.prod(shape) * itemsize)


def _shape(sizes: Shape) -> FixedShape:
    return tuple([peek(size) for size in sizes])
