"""A tensor whose last axis holds the features of each token, as an image with those for its channels."""

import math

from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Reshape
from lanewise.passes.support.movement import reshaped, transposed
from lanewise.shapes.matching import same_shape
from lanewise.shapes.sizes import Shape


def rows_as_pixels(x: Node) -> Node:
    """Tokens that were made from an image become that image again, so that stages can chain with its own."""
    pixels = (*x.shape[:-1], 1, 1)[:3] if x.rank <= 4 else (math.prod(x.shape[:-3]), *x.shape[-3:-1])
    image = transposed(reshaped(x, (*pixels, x.shape[-1])), (0, 3, 1, 2))
    if isinstance(image.op, Reshape):
        source = image.inputs[0]
        if source.rank == 4 and same_shape(source.shape[:2], image.shape[:2]):
            return source
    return image


def pixels_as_rows(image: Node, shape: Shape) -> Node:
    return reshaped(transposed(image, (0, 2, 3, 1)), shape)
