"""The operations that make rows of boxes from a detector's outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lanewise.errors import InputError
from lanewise.graph.expression import Expression, X, Y, Z, argument, call
from lanewise.graph.frame_tables import HeightAndWidth
from lanewise.graph.node import FLOAT, INT32, Node, constant
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Concat, Reshape, Slice, Transpose
from lanewise.graph.operators.ranking import Suppress
from lanewise.graph.operators.tables import tensor_of
from lanewise.importers.compositions import choosing, indexing, shaping
from lanewise.importers.compositions.decompositions import cast, where
from lanewise.importers.dtypes import BOOL, NATIVE
from lanewise.importers.ends.anchors import Anchors
from lanewise.importers.ends.frames import PLACEMENT
from lanewise.importers.ends.heads import FIRST_CLASS, ROW_LENGTH, Head
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.parts.parsed import ParsedModel
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import ImportRule, Synthesised, always
from lanewise.program.boxes import Boxes
from lanewise.program.interface import TensorInfo
from lanewise.shapes.sizes import smaller

BOXES = "\0boxes"
_SIZE, _CELLS = "\0input size", "\0cells"
_LABEL = "Boxes"
_LARGEST_FRACTION = 4  # boxes that are given as fractions of the input may reach well beyond its edges
_LEAST_SCORE = float(np.finfo(FLOAT).tiny)  # padding scores 0


class _Candidates(NamedTuple):
    """Each has a column for every box."""

    starts: Node  # two rows: the left and the top
    ends: Node  # the right and the bottom
    scores: Node
    classes: Node


def with_boxes(
    parsed: ParsedModel,
    picture: PictureInput | None,
    head: Head,
    settings: Boxes,
    has_frame: bool,
    checks_values: bool,
) -> ParsedModel:
    """Its one output is `BOXES`. With no `picture`, they stay in the model's own units.

    With `checks_values`, it has no columns unless the scores are fractions and the classes whole numbers.
    """
    names = [_SIZE, *[_CELLS] * (head.name == "yolox"), *[PLACEMENT] * has_frame]

    def choose(operation: Operation, *inputs: Node) -> list[Node]:
        given = dict(zip(operation.inputs, inputs, strict=True))
        size, cells, placement = given[_SIZE], given.get(_CELLS), given.get(PLACEMENT)
        outputs = [_real(given[info.name], info) for info in head.outputs]
        found = _from_ssd(outputs, head) if head.name == "ssd" else _from_channels(outputs[0], head, cells)
        count, chosen = _suppressed(found, settings, is_raw=head.name in FIRST_CLASS)
        unit = _unit(found, size, head.are_fractions)
        corners = [_placed(Map(X * Y)(x, unit), placement) for x in (chosen.starts, chosen.ends)]
        edges = [Map(call(side, X, Y))(*corners) for side in ("min", "max")]
        rows = Transpose((1, 0))(Concat(0)(*edges, chosen.scores, chosen.classes))
        if not checks_values:
            return [count, rows]
        extents = Concat(0)(count, constant([ROW_LENGTH], INT32))
        return [choosing.zero_unless(_are_plausible(found.classes, found.scores), extents), rows]

    def cut(operation: Operation, extents: Node, rows: Node) -> Node:
        for axis, extent in enumerate(shaping.integers(extents)):
            rows = Slice(axis, 0, extent)(rows)
        return rows

    counted = ImportRule(cut, needs_value=(0,), results=always(FLOAT))
    rule = ImportRule(choose, types=NATIVE, results=always(INT32, FLOAT), counted=counted)
    inputs = (*names, *[info.name for info in head.outputs])
    operations = [_measuring(picture, head), Synthesised(_LABEL, _LABEL, inputs, (BOXES,), rule=rule)]
    output = TensorInfo(BOXES, ("boxes", None if checks_values else ROW_LENGTH), FLOAT)
    return replace(parsed, operations=[*parsed.operations, *operations], outputs=[output])


def _measuring(picture: PictureInput | None, head: Head) -> Operation:
    """An operation of its own, or the picture would be kept until the last subgraph only for its shape."""

    def measure(operation: Operation, image: Node | None = None) -> list[Node]:
        size: HeightAndWidth = 1, 1
        if picture and image:
            first = image.rank - (2 if picture.channels_first else 3)
            size = image.shape[first], image.shape[first + 1]
        results = [tensor_of(size[::-1], (2, 1), FLOAT)]
        return [*results, (head.anchors or Anchors()).cells(size)] if head.name == "yolox" else results

    rule = ImportRule(measure, needs_shape=(0,), folds=True, results=always(FLOAT, FLOAT))
    return Synthesised(_LABEL, _LABEL, (picture.info.name,) if picture else (), (_SIZE, _CELLS), rule=rule)


def _real(output: Node, info: TensorInfo) -> Node:
    if not output.rank or output.shape[0] != 1:
        raise InputError(f"boxes are for one picture at a time, but {info.name!r} has shape {output.shape}")
    if info.scale is None:
        return cast(output, FLOAT)
    return Map((X - (info.zero_point or 0)) * info.scale)(output)


def _from_channels(output: Node, head: Head, cells: Node | None) -> _Candidates:
    """From an output that has a few numbers for each box, along either axis."""
    least = head.channels or FIRST_CLASS.get(head.name, ROW_LENGTH - 1) + 1
    if output.rank != 3 or output.shape[head.channel_axis] < least:
        raise InputError(f"head={head.name!r} does not fit an output of shape {output.shape}")
    matrix = Reshape(output.shape[1:])(output)
    matrix = matrix if head.channel_axis == 1 else Transpose((1, 0))(matrix)
    first, second = Slice(0, 0, 2)(matrix), Slice(0, 2, 2)(matrix)
    if head.name == "end-to-end":
        return _Candidates(first, second, Slice(0, 4, 1)(matrix), Slice(0, 5, 1)(matrix))

    if cells:
        if cells.shape[1] != matrix.shape[1]:
            raise InputError(
                f"head='yolox' has {cells.shape[1]} anchors at this size, but the output has shape {output.shape}"
            )
        strides = Slice(0, 2, 1)(cells)
        first = Map(X * Y + Z)(first, strides, Slice(0, 0, 2)(cells))
        second = Map(call("exp", X) * Y)(second, strides)
    first_class = FIRST_CLASS[head.name]
    by_class = Slice(0, first_class, (head.channels or matrix.shape[0]) - first_class)(matrix)
    scores, classes = Reduce("max", (0,))(by_class), cast(Reduce("argmax", (0,))(by_class), FLOAT)
    if first_class > 4:
        scores = Map(X * Y)(scores, Slice(0, 4, 1)(matrix))
    return _Candidates(Map(X - Y * 0.5)(first, second), Map(X + Y * 0.5)(first, second), scores, classes)


def _from_ssd(outputs: Sequence[Node], head: Head) -> _Candidates:
    """Its boxes are top, left, bottom and right, and only so many as the count says are real."""
    boxes, classes, scores, count = outputs
    if [x.shape for x in (boxes, scores, count)] != [(*classes.shape, 4), classes.shape, (1,)]:
        raise InputError(f"head='ssd' does not fit outputs of shapes {[x.shape for x in outputs]}")
    is_real = Map(call("less", X, Y), BOOL)(shaping.counting(boxes.shape[1]), count)
    classes, scores = (choosing.zero_unless(is_real, x) for x in (classes, scores))
    if head.may_be_swapped:
        is_in_order = _are_plausible(classes, scores)
        classes, scores = where(is_in_order, classes, scores), where(is_in_order, scores, classes)
    edges = Transpose((1, 0))(Reshape(boxes.shape[1:])(boxes))
    return _Candidates(Slice(0, 1, 2, -1)(edges), Slice(0, 3, 2, -1)(edges), scores, classes)


def _are_plausible(classes: Node, scores: Node) -> Node:
    """One flag: whether all classes are whole numbers, and all scores from 0 to 1."""
    is_whole = call("equal", X, call("floor", call("abs", X)))
    is_fraction = call("equal", Y, call("min", call("abs", Y), 1))
    is_odd = call("where", is_whole, call("where", is_fraction, 0, 1), 1)
    faults = Reshape((1,))(Reduce("sum", (0, 1))(Map(is_odd)(classes, scores)))
    return Map(call("equal", X, 0), BOOL)(faults)


def _suppressed(found: _Candidates, settings: Boxes, is_raw: bool) -> tuple[Node, _Candidates]:
    """How many are kept, and those first among `limit` columns. Only a raw head repeats boxes in a class."""
    length = found.scores.shape[1]
    edges = Concat(0)(found.starts, found.ends)
    numbers = [Slice(0, row, 1)(x) for x in (found.starts, found.ends) for row in (0, 1)]
    total: Expression = sum([call("abs", argument(i)) for i in range(1, 6)], call("abs", X))
    passing = call("where", call("less_equal", max(settings.score or 0, _LEAST_SCORE), X), X, np.nan)
    scores = Map(call("where", call("less", total, np.inf), passing, np.nan))(
        found.scores, found.classes, *numbers
    )
    overlap = constant(settings.overlap if is_raw or settings.across_classes else 1, FLOAT)
    kept = Suppress(smaller(settings.limit, length))(
        Reshape((1, length, 4))(Transpose((1, 0))(edges)),
        Reshape((1, 1, length))(scores),
        overlap,
        *[] if settings.across_classes else [found.classes],
    )
    kept = Reshape(kept.shape[2:])(kept)
    count = cast(Reduce("sum", (0,))(cast(choosing.is_kept(kept), FLOAT)), INT32)
    return count, _Candidates(*[indexing.slices(x, 1, kept).take(x) for x in found])


def _unit(found: _Candidates, size: Node, are_fractions: bool | None) -> Node:
    """What a box's x and y are multiplied by, to be in pixels of the input."""
    if are_fractions is not None:
        return size if are_fractions else constant(1, FLOAT)
    reach = Map(call("max", call("abs", X), call("abs", Y)))(found.starts, found.ends)
    return Map(call("where", call("less", _LARGEST_FRACTION, X), 1, Y))(Reduce("max", (0, 1))(reach), size)


def _placed(points: Node, placement: Node | None) -> Node:
    if placement is None:
        return points
    offset, scale, frame = (Reshape((2, 1))(Slice(0, row, 1)(placement)) for row in (1, 2, 3))
    return Map(call("min", call("max", X * Y + Z, 0), argument(3)))(points, scale, offset, frame)
