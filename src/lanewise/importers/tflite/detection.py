"""TFLite_Detection_PostProcess, a custom operator that decodes the boxes of an SSD and suppresses them."""

import math
from typing import Any, NamedTuple

from flatbuffers import flexbuffers

from lanewise.errors import ModelError, ignoring
from lanewise.graph.expression import X, Y, Z, argument, call
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.ranking import Suppress, TopPositions
from lanewise.importers.compositions import choosing, indexing
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always
from lanewise.shapes.sizes import smaller

RULES = Rules()
_LONGEST_OPTIONS = 4096  # bytes


class _DetectionOptions(NamedTuple):
    """Named as in the file."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False

    @classmethod
    def of(cls, op: Operation) -> "_DetectionOptions":
        stored = flexbuffers.GetRoot(op.array("custom")[-_LONGEST_OPTIONS:].tobytes()).AsMap
        values: dict[str, Any] = dict(cls._field_defaults)
        for name, kind in cls.__annotations__.items():
            with ignoring(KeyError):
                values[name] = kind(stored[name].AsFloat)
            if name not in values:
                raise ModelError(f"option {name!r} is missing")
            if kind is int and values[name] < (name != "max_detections"):
                raise ModelError(f"option {name!r} is {values[name]}")
        return cls(**values)


class _Detections(NamedTuple):
    """A row for each box that may be kept. A row has one or more classes, with their scores."""

    anchors: Node  # -1 where no box is kept
    classes: Node
    scores: Node


@RULES.add("CUSTOM 'TFLite_Detection_PostProcess'", results=always(FLOAT, FLOAT, FLOAT, FLOAT))
def detect(op: Operation, encodings: Node, scores: Node, anchors: Node) -> list[Node]:
    """Boxes, classes and scores, padded with zeros; then the number of boxes."""
    options = _DetectionOptions.of(op)
    boxes, classes = _decoded(encodings, anchors, options), options.num_classes
    if scores.shape not in ((1, boxes.shape[1], classes), (1, boxes.shape[1], classes + 1)):
        raise ModelError(
            f"scores of shape {scores.shape} do not fit {boxes.shape[1]} boxes and {classes} classes"
        )
    scores = Reshape((boxes.shape[1], classes))(Slice(2, scores.shape[2] - classes, classes)(scores))
    found = (_by_class if options.use_regular_nms else _across_classes)(boxes, scores, options)
    (rows, each), kept = found.classes.shape, choosing.is_kept(found.anchors)
    room = options.max_detections * options.max_classes_per_detection
    pitch = 1 if options.use_regular_nms else options.max_classes_per_detection

    def listed(x: Node) -> Node:
        own = x.shape[2:]
        x = choosing.zero_unless(Reshape((rows, 1, *[1] * len(own)))(kept), cast(x, FLOAT))
        x = Pad(((0, 0), (0, pitch - each), *[(0, 0)] * len(own)))(Broadcast((rows, each, *own))(x))
        x = Reshape((1, rows * pitch, *own))(x)
        return Pad(((0, 0), (0, room - rows * pitch), *[(0, 0)] * len(own)))(x)

    chosen = Reshape((rows, 1, 4))(indexing.slices(boxes, 1, found.anchors).take(boxes))
    return [
        listed(chosen),
        listed(found.classes),
        listed(found.scores),
        Reduce("sum", (0,))(cast(kept, FLOAT)),
    ]


def _decoded(encodings: Node, anchors: Node, options: _DetectionOptions) -> Node:
    """Both have a centre, then a height and a width. Encodings may go on with key points."""
    if encodings.rank != 3 or encodings.shape[0] != 1 or anchors.shape != (encodings.shape[1], 4):
        raise ModelError(f"expected one image's boxes for anchors {anchors.shape}, found {encodings.shape}")
    shift, stretch = Slice(2, 0, 2)(encodings), Slice(2, 2, 2)(encodings)
    origin, size = Slice(1, 0, 2)(anchors), Slice(1, 2, 2)(anchors)
    shift_scale = constant([options.y_scale, options.x_scale], FLOAT)
    centre = Map(X / Y * Z + argument(3))(shift, shift_scale, size, origin)
    half = Map(call("exp", X / Y) * Z * 0.5)(
        stretch, constant([options.h_scale, options.w_scale], FLOAT), size
    )
    return Concat(2)(Map(X - Y)(centre, half), Map(X + Y)(centre, half))


def _kept(boxes: Node, scores: Node, most: int, options: _DetectionOptions) -> Node:
    """For scores with a row for each class, the anchors that each keeps."""
    least, overlap = (constant(x, FLOAT) for x in (options.nms_score_threshold, options.nms_iou_threshold))
    passing = choosing.candidates(Reshape((1, *scores.shape))(scores), call("less_equal", Y, X), least)
    kept = Suppress(smaller(most, boxes.shape[1]))(boxes, passing, overlap)
    return Reshape(kept.shape[1:])(kept)


def _across_classes(boxes: Node, scores: Node, options: _DetectionOptions) -> _Detections:
    """The fast form: a box competes with its best score, and then lists its best classes."""
    kept = _kept(boxes, Transpose((1, 0))(Reduce("max", (1,))(scores)), options.max_detections, options)
    anchors = Reshape(kept.shape[1:])(kept)
    each = min(options.max_classes_per_detection, options.num_classes)
    best, classes = choosing.top(indexing.slices(scores, 0, anchors).take(scores), 1, each)
    return _Detections(anchors, classes, best)


def _by_class(boxes: Node, scores: Node, options: _DetectionOptions) -> _Detections:
    """The regular form: each class is suppressed apart, and the best of all are merged."""
    scores = Transpose((1, 0))(scores)
    kept = _kept(boxes, scores, min(options.detections_per_class, options.max_detections), options)
    flat = Reshape((math.prod(kept.shape),))
    anchors, theirs = flat(kept), flat(indexing.elements(scores, 1, kept).take(scores))
    merits = Map(call("where", X, -Y, math.nan))(choosing.is_kept(anchors), theirs)  # so NaN comes last
    best = TopPositions(smaller(options.max_detections, anchors.shape[0]), largest=False)(merits)
    places, column = indexing.slices(anchors, 0, best), Reshape((*best.shape, 1))
    classes = choosing.unravelled(best, kept.shape)[0]
    return _Detections(places.take(anchors), column(classes), column(places.take(theirs)))
