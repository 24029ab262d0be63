"""Views of rank 4, as image kernels see them."""

from collections.abc import Sequence

from lanewise.kernels.support.image import ImageArgument, Layout
from lanewise.lowering.views import View
from lanewise.shapes.sizes import Dim, fixed


def pixel_stride_of(view: View) -> Dim:
    """In an image one pixel wide, the next pixel is the one below."""
    return view.strides[2 if fixed(view.shape[3]) == 1 else 3]


def rows_follow_on(views: Sequence[View], width: Dim) -> bool:
    return all(view.strides[2] == width * pixel_stride_of(view) for view in views)


def image_layout(view: View, lanes: int) -> Layout | None:
    """How a kernel can address the view, if one can. A block of 1 means planes, which few kernels read."""
    if view.blocked is not None:
        if view.blocked != 1 or view.block % lanes:
            return None
        block = view.block
    elif fixed(view.strides[1]) == 1 or fixed(view.shape[1]) == 1:
        block = lanes
    else:
        block = 0 if view.strides[1] == 0 else 1
    return Layout(block, fixed(pixel_stride_of(view)), view.dtype)


def dense_block(view: View) -> int | None:
    """For a view without blocks: 1 if it is planes, and its channels if it is packed pixels."""
    channels, pixel = fixed(view.shape[1]), fixed(pixel_stride_of(view))
    is_packed = pixel == channels and fixed(view.strides[1]) == 1
    return pixel if view.blocked is None and (pixel == 1 or is_packed) else None


def layout_of(view: View, lanes: int) -> Layout:
    layout = image_layout(view, lanes)
    assert layout is not None
    return layout


def has_vectors(view: View, lanes: int, axis: int = 1, wide_blocks: bool = True) -> bool:
    """Whether a kernel can access `axis` a vector at a time. Image kernels take blocks of several vectors."""
    if view.blocked is None:
        return fixed(view.strides[axis]) == 1 or fixed(view.shape[axis]) == 1
    return view.blocked == axis and (view.block % lanes == 0 if wide_blocks else view.block == lanes)


def image_argument(view: View, layout: Layout, group_stride: Dim) -> ImageArgument[Dim]:
    adjacent_channels = view.blocked is None and layout.block > 1
    return ImageArgument(
        address=view.address,
        image_stride=view.strides[0],
        group_stride=group_stride,
        block_stride=layout.block if adjacent_channels else view.strides[1],
        row_stride=view.strides[2],
        pixel_stride=pixel_stride_of(view),
    )
