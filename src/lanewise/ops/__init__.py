"""The kernels that models use, one at a time, on float32 NumPy arrays in any packed layout."""

from lanewise.ops.convolutions import (
    Conv2d,
    ConvTranspose2d,
    DepthwiseConv2d,
    DepthwiseConvTranspose2d,
    conv2d,
    conv_transpose2d,
    depthwise_conv2d,
    depthwise_conv_transpose2d,
)
from lanewise.ops.movement import (
    batch_to_space,
    convert_layout,
    im2col,
    pack_depthwise_weights,
    pad,
    space_to_batch,
)
from lanewise.ops.pooling import avg_pool2d, max_pool2d

__all__ = [
    "Conv2d",
    "ConvTranspose2d",
    "DepthwiseConv2d",
    "DepthwiseConvTranspose2d",
    "avg_pool2d",
    "batch_to_space",
    "conv2d",
    "conv_transpose2d",
    "convert_layout",
    "depthwise_conv2d",
    "depthwise_conv_transpose2d",
    "im2col",
    "max_pool2d",
    "pack_depthwise_weights",
    "pad",
    "space_to_batch",
]
