"""The stage of a product of two run-time tensors."""

from collections.abc import Iterator

from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.window import POINTWISE
from lanewise.kernels.support.image import WeightsArgument
from lanewise.lowering.calls import Stage
from lanewise.lowering.rules.direct import product_stage
from lanewise.lowering.rules.stages import PlacedNode
from lanewise.shapes.sizes import round_up


def matrix_product(placed: PlacedNode, op: MatMul) -> Iterator[Stage]:
    """The left matrix's rows are the pixels of a 1x1 convolution, whose weights are the right matrix."""
    (left, right), output = placed.views.inputs, placed.views.output
    *batch_strides, row_stride, block_stride = output.strides
    images = output._replace(
        shape=(left.shape[0], round_up(right.shape[1], right.block), left.shape[2], 1),
        strides=(batch_strides[-1] if batch_strides else 0, block_stride, row_stride, row_stride),
        blocked=1,
    )
    assert placed.method
    destination, depth = placed.destination._replace(view=images), left.shape[1]
    product = product_stage(
        placed, placed.method.format, left, destination, POINTWISE, depth, panel=right.block
    )
    image_stride, panel_stride = (stride * right.dtype.itemsize for stride in right.strides[:2])
    yield product.reading(
        WeightsArgument(right.address, panel_stride // product.kernel.vectors, image_stride)
    )
