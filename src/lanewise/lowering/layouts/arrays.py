"""An image in a caller's layout is only a view of the array, so kernels read and write it where it lies."""

from lanewise.graph.operators.arrays import ArrayLayout, FromLayout, Im2Col, ToLayout
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.views import View, plain_view
from lanewise.shapes.sizes import Shape, fixed


def image_in(array: View, layout: ArrayLayout, shape: Shape) -> View | None:
    """Not `padded`: what a caller keeps in spare lanes must not be read, and zeros must be written."""
    if array.blocked is not None or fixed(array.strides[-1]) != 1:
        return None
    image = array._replace(shape=shape, strides=layout.of_image(array.strides))
    return image._replace(blocked=1, block=layout.block) if layout.blocked else image


def from_layout(site: Site, op: FromLayout) -> NodeViews:
    array, shape = site.view(site.node.inputs[0]), site.node.shape
    image = image_in(array, op.layout, shape) or image_in(site.plain(array), op.layout, shape)
    assert image is not None
    return NodeViews(image)


def to_layout(site: Site, op: ToLayout) -> NodeViews:
    node, place = site.node, site.place
    if not (place and image_in(place, op.layout, op.image_shape(node.inputs[0].shape))):
        place = plain_view(node.shape, node.dtype)
    return NodeViews(place, (_image(site),))


def im2col(site: Site, op: Im2Col) -> NodeViews:
    node, place = site.node, site.place
    output = place if place and place.is_in_c_order else plain_view(node.shape, node.dtype)
    return NodeViews(output, (_image(site),))


def _image(site: Site) -> View:
    view = site.view(site.node.inputs[0])
    return view if view.blocked in (None, 1) else site.plain(view)
