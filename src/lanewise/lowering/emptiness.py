"""Which tensors have no elements, and so need no kernel.

A sweep does nothing if one of its extents turns out to be zero. So where only sweeps can be called for, a
count is not asked about, and one plan serves for no detections as for many.
"""

from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.indexing import Take
from lanewise.graph.operators.movement import Movement
from lanewise.graph.operators.ranking import Choice
from lanewise.graph.operators.tables import Computed
from lanewise.shapes.matching import equal_unless_counted
from lanewise.shapes.sizes import Shape


def is_empty(node: Node) -> bool:
    only_sweeps = isinstance(node.op, Map | Movement | Take | Choice | Computed)
    return nothing_to_copy(node.shape) if only_sweeps else 0 in node.shape


def nothing_to_copy(shape: Shape) -> bool:
    """An image may go through a stage, which needs at least one pixel."""
    return 0 in shape if len(shape) == 4 else any(equal_unless_counted(extent, 0) for extent in shape)
