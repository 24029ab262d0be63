"""How each operator on tensors of any rank is lowered. Most movement needs no operation at all."""

from lanewise.graph.expression import literal
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.sizes import fixed, same_shape
from lanewise.lowering import stages, sweeps
from lanewise.lowering.emitter import Emitter
from lanewise.lowering.placement import parts, section, selects_channels
from lanewise.lowering.stages import Result
from lanewise.lowering.views import View, blocked_view, plain_view
from lanewise.passes.operators import Pick


def _target_like(e: Emitter, node: Node, model: View | None) -> View:
    """The node's place, or new memory in the layout of `model`."""
    if place := e.places.get(node):
        return place
    if model is None:
        return plain_view(node.shape, node.dtype)
    if model.blocked is None:
        order = sorted(range(node.rank), key=lambda axis: -abs(model.strides[axis]) or -1 << 62)
        return plain_view(node.shape, node.dtype, order)
    if node.dtype != FLOAT or fixed(node.shape[model.blocked]) == 1:
        return plain_view(node.shape, node.dtype)
    return blocked_view(node.shape, model.blocked, e.lanes)


def _selected(e: Emitter, node: Node, picks: list[Pick]) -> View:
    target = e.image_target(node)
    e.emit([stages.selection([e.image(e.view(x)) for x in node.inputs], Result(target), picks, e.lanes)])
    return target


def lower_map(e: Emitter, node: Node, op: Map) -> View:
    whole = [e.view(x) for x in node.inputs if same_shape(x.shape, node.shape) and not x.is_constant]
    target = _target_like(e, node, max(whole, key=lambda view: view.blocked is not None, default=None))
    first = node.inputs[0]
    if node.rank == 4 and target.blocked == 1 and e.has_vectors(target) and fixed(node.shape[1]):
        floats = all(x.dtype == FLOAT for x in (node, *node.inputs))
        if (
            floats
            and same_shape(first.shape, node.shape)
            and not first.is_constant
            and all(map(e.has_vectors, whole))
        ):
            operands = tuple([e.operand(x, target) for x in node.inputs[1:]])
            e.emit([stages.pixelwise(e.view(first), Result(target, op.expression, operands), e.lanes)])
            return target
    e.emit(sweeps.elementwise(op.expression, target, [e.view(x, target) for x in node.inputs], e.lanes))
    return target


def lower_reduce(e: Emitter, node: Node, op: Reduce) -> View:
    source = e.view(node.inputs[0])
    if 0 in source.shape:
        target = _target_like(e, node, None)
        e.emit(sweeps.elementwise(literal(op.identity), target, [], e.lanes))
        return target
    if source.blocked in op.axes and (
        op.finds_index or fixed(source.shape[source.blocked] % source.block) != 0
    ):
        order = sorted(range(node.rank), key=lambda axis: axis == source.blocked)
        source = source.unblocked()
        if source.blocked is not None:  # later readers, such as the rest of a softmax, get the copy too
            source = e.views[node.inputs[0]] = e.copy(plain_view(source.shape, source.dtype, order), source)
    target = _target_like(e, node, source)
    e.emit(sweeps.reduction(op, target, source, e.lanes))
    return target


def lower_reshape(e: Emitter, node: Node, op: Reshape) -> View:
    source = e.view(node.inputs[0])
    if view := source.reshaped(node.shape):
        return view
    place = e.places.get(node)
    if place and (inner := place.reshaped(source.shape)):
        e.copy(inner, source)
        return place
    view = e.plain(source).reshaped(node.shape)
    assert view is not None
    return view


def lower_transpose(e: Emitter, node: Node, op: Transpose) -> View:
    return e.view(node.inputs[0]).transposed(op.order)


def lower_broadcast(e: Emitter, node: Node, op: Broadcast) -> View:
    view = e.view(node.inputs[0]).broadcast(node.shape)
    # Image kernels take a channel stride of zero only in an epilogue.
    return e.copy(_target_like(e, node, view), view)


def lower_slice(e: Emitter, node: Node, op: Slice) -> View:
    source = e.view(node.inputs[0])
    view = source.sliced(op.axis, op.start, op.count, op.step)
    if view is None and selects_channels(node, source.blocked):
        return _selected(e, node, [(0, op.start + i * op.step) for i in range(op.count)])
    view = view or e.plain(source).sliced(op.axis, op.start, op.count, op.step)
    assert view is not None
    return view


def lower_gather(e: Emitter, node: Node, op: Gather) -> View:
    source = e.view(node.inputs[0])
    if source.blocked == op.axis:
        source = e.plain(source)
    target = _target_like(e, node, source)
    if target.blocked == op.axis:
        target = plain_view(node.shape, node.dtype)
    e.emit(sweeps.copy(target, source._replace(shape=node.shape), e.lanes, (op.axis, op.indices)))
    return target


def lower_concat(e: Emitter, node: Node, op: Concat) -> View:
    target = e.places[node]
    slots = list(parts(node, target))
    if any(slot is None for _, slot in slots):
        return _selected(e, node, [(i, c) for i, x in enumerate(node.inputs) for c in range(x.shape[1])])
    for source, slot in slots:
        assert slot is not None
        e.copy(slot, e.view(source, slot))
    return target


def lower_pad(e: Emitter, node: Node, op: Pad) -> View:
    (source,) = node.inputs
    inner = e.places[node]
    borders: list[View] = []
    for axis, (before, after) in enumerate(op.widths):
        extent = source.shape[axis]
        sides = [
            (start, count) for start, count in ((0, before), (before + extent, after)) if fixed(count) != 0
        ]
        centre, *edges = [section(inner, axis, *run) for run in ((before, extent), *sides)]
        if centre is None or None in edges:
            return _selected(e, node, [*[None] * before, *[(0, c) for c in range(extent)], *[None] * after])
        inner, borders = (
            centre,
            borders + [edge for edge in edges if edge and 0 not in map(fixed, edge.shape)],
        )
    for border in borders:
        e.emit(sweeps.elementwise(literal(op.fill), border, [], e.lanes))
    e.copy(inner, e.view(source))
    return e.places[node]
