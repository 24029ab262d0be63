"""A tensor whose last axis holds the features of each token, as an image with those for its channels."""

import math

from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.passes.support.movement import reshaped, transposed
from lanewise.shapes.matching import same_shape
from lanewise.shapes.sizes import Shape


def rows_as_pixels(x: Node) -> Node:
    """All leading axes are one column of pixels, so that every token shares each load of weights.

    Tokens that were made from an image become that image again, so that stages can chain with its own.
    """
    *leading, features = x.shape
    column = _as_image(x, (1, math.prod(leading), 1, features))
    if x.rank > 4 or not isinstance(column.op, Transpose | Reshape):
        return column
    image = _as_image(x, (*(*leading, 1, 1, 1)[:3], features))
    if isinstance(image.op, Reshape):
        source = image.inputs[0]
        if source.rank == 4 and same_shape(source.shape[:2], image.shape[:2]):
            return source
    return column if isinstance(image.op, Transpose | Reshape) else image


def _as_image(x: Node, channels_last: Shape) -> Node:
    return transposed(reshaped(x, channels_last), (0, 3, 1, 2))


def pixels_as_rows(image: Node, shape: Shape) -> Node:
    return reshaped(transposed(image, (0, 2, 3, 1)), shape)
