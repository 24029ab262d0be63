"""The state of lowering a graph: where each tensor lies, and the operations so far."""

from collections.abc import Iterable

from lanewise.graph.node import Node
from lanewise.lowering import stages, sweeps
from lanewise.lowering.operations import Operation, image_layout
from lanewise.lowering.packing import tensor_view
from lanewise.lowering.views import View, blocked_view, plain_view
from lanewise.targets import Target


class Emitter:
    def __init__(self, target: Target, views: dict[Node, View], places: dict[Node, View]) -> None:
        self.target, self.lanes = target, target.lanes
        self.views, self.places = views, places
        self.operations: list[Operation] = []
        self.origin: tuple[str, ...] = ()

    def emit(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            operation.origin = self.origin
            self.operations.append(operation)

    def view(self, node: Node, beside: View | None = None) -> View:
        """A constant is laid out to suit the view that it is used `beside`."""
        if not node.is_constant:
            return self.views[node]
        if beside is None:
            return tensor_view(node, node.rank, None, 1)
        return tensor_view(node, len(beside.shape), beside.blocked, beside.block)

    def copy(self, target: View, source: View) -> View:
        if 0 not in target.shape and not target.same_place(source):
            stage = stages.replane(target, source, self.lanes)
            self.emit([stage] if stage else sweeps.copy(target, source, self.lanes))
        return target

    def plain(self, view: View) -> View:
        """In C order."""
        return self.copy(plain_view(view.shape, view.dtype), view)

    def has_vectors(self, view: View) -> bool:
        """Whether image kernels can access the view a vector of channels at a time."""
        layout = image_layout(view, self.lanes)
        return layout is not None and layout.block > 1

    def image(self, view: View) -> View:
        """The view, or a copy, with vectors of channels."""
        return view if self.has_vectors(view) else self.copy(blocked_view(view.shape, 1, self.lanes), view)

    def image_target(self, node: Node) -> View:
        place = self.places.get(node)
        return place if place and self.has_vectors(place) else blocked_view(node.shape, 1, self.lanes)

    def operand(self, node: Node, target: View) -> View:
        """An epilogue's operand, broadcast over `target`."""
        view = self.view(node, target._replace(blocked=1, block=self.lanes))
        view = view.broadcast((1,) * (4 - len(view.shape)) + view.shape)
        return (view if view.shape[1] == 1 and view.blocked in (None, 1) else self.image(view)).broadcast(
            target.shape
        )
