"""Data movement that only rearranges an image's channels becomes one selection from the original images.

Concat -> Reshape -> Transpose -> Reshape -> Slice   becomes   Select
"""

import math

import numpy as np

from lanewise.graph.node import Array, Node
from lanewise.graph.operators.fused import MOST_PICKS, Pick, Select
from lanewise.graph.operators.movement import Concat, Gather, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import PIXEL_TYPES
from lanewise.graph.traversal import Readers
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.sizes import fixed, specialise

_LONGEST_CHAIN = 8


def select_channels(node: Node, op: Reshape | Gather | Slice, readers: Readers) -> Node | None:
    if not _is_image(node):
        return None
    chain, image = [node], node.inputs[0]
    while not (_is_image(image) and (image.shape[0], image.shape[2:]) == (node.shape[0], node.shape[2:])):
        if not isinstance(image.op, Reshape | Transpose | Gather | Slice) or len(chain) == _LONGEST_CHAIN:
            return None
        chain.append(image)
        image = image.inputs[0]
    if isinstance(op, Slice) and abs(op.step) == 1 and len(chain) == 1 and not isinstance(image.op, Select):
        return None
    if max(node.shape[1], image.shape[1], image.shape[0]) > MOST_PICKS:
        return None
    channels = _channels_taken(image, chain)
    if channels is None:
        return None
    available = _channels_of(image)
    taken = [available[channel] for channel in channels]
    inputs = list(dict.fromkeys(channel[0] for channel in taken if channel)) or [image]
    picks = [channel and Pick(inputs.index(channel[0]), channel[1]) for channel in taken]
    return standing_for(Select(tuple(picks))(*inputs), *reversed(chain))


def _is_image(node: Node) -> bool:
    return (
        node.rank == 4
        and node.dtype in PIXEL_TYPES
        and fixed(node.shape[1]) is not None
        and 0 not in node.shape
    )


def _channels_taken(image: Node, chain: list[Node]) -> list[int] | None:
    """Runs the chain on the numbers of the image's planes; None if it ever cuts into a plane."""
    (batch, channels), (height, width) = specialise(image.shape[:2]), image.shape[2:]
    planes: Array = np.arange(batch * channels).reshape(batch, channels)
    for node in reversed(chain):
        op, rank = node.op, planes.ndim
        if isinstance(op, Reshape):
            cuts = [axis for axis in range(node.rank + 1) if math.prod(node.shape[axis:]) == height * width]
            if not cuts:
                return None
            planes = planes.reshape(specialise(node.shape[: cuts[-1]]))
        elif isinstance(op, Transpose) and op.order[rank:] == tuple(range(rank, node.rank)):
            planes = planes.transpose(op.order[:rank])
        elif isinstance(op, Gather | Slice) and op.axis < rank:
            planes = op.evaluate(planes)
        else:
            return None
    taken = planes.reshape(batch, -1) - np.arange(batch)[:, None] * channels
    same_in_each_image = (taken == taken[0]).all() and taken.min() >= 0 and taken.max() < channels
    return taken[0].tolist() if same_in_each_image else None


def _channels_of(image: Node) -> list[tuple[Node, int] | None]:
    if isinstance(image.op, Select):
        return [pick and (image.inputs[pick.input], pick.channel) for pick in image.op.picks]
    parts = image.inputs if isinstance(image.op, Concat) and image.op.axis == 1 else (image,)
    return [(part, channel) for part in parts for channel in range(specialise(part.shape[1]))]
