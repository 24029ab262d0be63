"""Which head a detector has. Only a proof counts: from its graph, from its metadata, or the user's word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from lanewise.errors import InputError, UnsupportedError
from lanewise.graph.node import Array, Node
from lanewise.importers.ends.anchors import Anchors
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.probing import ZeroResponse, is_near, traced_outputs
from lanewise.importers.ends.stated import Statements
from lanewise.importers.parts.parsed import ParsedModel
from lanewise.program.boxes import HeadName
from lanewise.program.interface import TensorInfo
from lanewise.shapes.sizes import FixedShape, specialise

InputSize = tuple[int, int]  # a height and a width

FIRST_CLASS: dict[HeadName, int] = {"yolov8": 4, "yolov5": 5, "yolox": 5, "yolox-decoded": 5}  # of raw heads
ROW_LENGTH = 6  # of an end-to-end head
_SSD_OPERATION = "CUSTOM 'TFLite_Detection_PostProcess'"
_MOST_ANCHOR_SHAPES = 15  # three on each of five levels
_TRIAL_SIZE = 256, 384  # for open sides. Every stride divides it.


@dataclass(frozen=True)
class Head:
    name: HeadName
    outputs: tuple[TensorInfo, ...]  # an SSD's are its boxes, its classes, its scores and its count
    channel_axis: int = 2
    channels: int | None = None  # that hold the box and its scores, if masks or key points follow them
    anchors: Anchors | None = None  # if their number fits the input's size
    are_fractions: bool | None = None  # of the input, and not pixels. With None the values must show it.
    may_be_swapped: bool = False  # an SSD's classes and scores, which the values must then tell apart
    shows_in_values: bool = False  # whether its values are enough to tell it from a model that is no detector


class Finding(NamedTuple):
    proven: Head | None
    candidates: list[Head]  # all that the outputs' shapes allow


class _Output(NamedTuple):
    info: TensorInfo
    shape: tuple[int | None, ...] | None
    node: Node | None


def find_head(
    parsed: ParsedModel, picture: PictureInput | None, statements: Statements, asked: HeadName | None
) -> Finding:
    """The `picture` has its open sides filled in, where they are known."""
    outputs, size = _outputs(parsed, picture)
    candidates, proven = [*_ssd(outputs, parsed)], []
    proven += [head for head in candidates if not head.may_be_swapped]
    for output in outputs:
        fitting = list(_fitting(output, size, is_alone=len(outputs) == 1))
        shown = _shown_by_graph(output, fitting, size)
        head = shown or _stated(output, fitting, statements)
        if head:
            proven.append(_with_classes(head, output, outputs, statements))
        candidates += fitting
    found = proven[0] if len(proven) == 1 else None
    if asked and found and _decoding(found.name) != _decoding(asked):
        raise InputError(
            f"head={asked!r} does not fit this model, whose file shows that it is {found.name!r}"
        )
    if asked and not found:
        found = _as_asked(asked, candidates, outputs)
        output = next(output for output in outputs if output.info is found.outputs[0])
        found = found if asked == "ssd" else _with_classes(found, output, outputs, statements)
    if found:
        _check_batch(next(output for output in outputs if output.info is found.outputs[0]))
    return Finding(found, candidates)


def question(candidates: Sequence[Head], outputs: Sequence[TensorInfo], spelling: str) -> str:
    """For a model whose head is not proven. `spelling` is how the user names one."""
    if not candidates:
        return f"boxes need a detector's outputs, but this model gives {_listed(outputs)}"
    likely = [head for head in candidates if is_likely(head)] or candidates
    names = list(dict.fromkeys([spelling.format(head.name) for head in likely]))
    return f"the file does not prove what its outputs are ({_listed(outputs)}); give {' or '.join(names)}"


def is_likely(head: Head) -> bool:
    """Whether a raw head has as many anchors as the input's size leads one to expect."""
    if head.name not in FIRST_CLASS:
        return True
    return bool(head.anchors and head.anchors.per_cell == (3 if head.name == "yolov5" else 1))


def _listed(outputs: Sequence[TensorInfo]) -> str:
    return ", ".join([f"{info.name!r} {info.shape or ''}".rstrip() for info in outputs])


def _decoding(name: HeadName) -> HeadName:
    return "yolov5" if name == "yolox-decoded" else name


def _outputs(parsed: ParsedModel, picture: PictureInput | None) -> tuple[list[_Output], InputSize | None]:
    """Their shapes, and the size of the input for which they have them."""
    is_open = bool(picture and not (picture.height and picture.width))
    size = picture and (picture.height or _TRIAL_SIZE[0], picture.width or _TRIAL_SIZE[1])
    nodes: list[Node | None] = [None] * len(parsed.outputs)
    if any(info.shape is None or len(info.shape) == 3 for info in parsed.outputs):
        nodes = traced_outputs(parsed, _trial_shapes(parsed, picture, size))
    outputs = []
    for info, node in zip(parsed.outputs, nodes, strict=True):
        declared = info.shape and tuple(
            [extent if isinstance(extent, int) else None for extent in info.shape]
        )
        outputs.append(_Output(info, specialise(node.shape) if node else declared, node))
    return outputs, None if is_open and not any(nodes) else size


def _trial_shapes(
    parsed: ParsedModel, picture: PictureInput | None, size: InputSize | None
) -> dict[str, FixedShape]:
    shapes = {
        info.name: tuple([extent if isinstance(extent, int) else 1 for extent in info.shape])
        for info in parsed.inputs
        if info.shape is not None
    }
    if picture and size:
        image = (picture.channels, *size) if picture.channels_first else (*size, picture.channels)
        shapes[picture.info.name] = (*shapes[picture.info.name][:-3], *image)
    return shapes


def _fitting(output: _Output, size: InputSize | None, is_alone: bool) -> Iterator[Head]:
    """The heads that one output's shape allows. There are more anchors than channels, unless a count says so."""
    shape = (None, None, None) if output.shape is None and is_alone else output.shape
    if shape is None or len(shape) != 3:
        return
    if shape[2] is None or shape[2] >= ROW_LENGTH:
        yield Head(
            "end-to-end",
            (output.info,),
            shows_in_values=is_alone and shape[2] == ROW_LENGTH and shape[0] in (1, None),
        )
    for name, first_class in FIRST_CLASS.items():
        axes = (1, 2) if name == "yolov8" else (2, 1)
        heads = [
            Head(name, (output.info,), axis, anchors=Anchors.numbering(shape[3 - axis], size))
            for axis in axes
            if (shape[axis] or first_class + 1) > first_class
        ]
        heads.sort(key=lambda head: (not head.anchors, shape[head.channel_axis] or 1 << 31))
        yield from heads[:1]


def _ssd(outputs: Sequence[_Output], parsed: ParsedModel) -> Iterator[Head]:
    """Converters shuffle its four outputs."""
    producers = {name: operation for operation in parsed.operations for name in operation.outputs}
    places = {}
    for output in outputs:
        source = output.info.name
        if (copy := producers.get(source)) and len(copy.inputs) == 1:
            source = copy.inputs[0]
        if (operation := producers.get(source)) and operation.kind == _SSD_OPERATION:
            places[operation.outputs.index(source)] = output.info
    if sorted(places) == [0, 1, 2, 3]:
        yield Head("ssd", tuple([places[place] for place in range(4)]), are_fractions=True)
        return
    ordered = sorted(outputs, key=lambda output: -len(output.shape or ()))
    shapes = [output.shape or () for output in ordered]
    if list(map(len, shapes)) == [3, 2, 2, 1] and shapes[0][2] in (4, None):
        if len({shape[1] for shape in shapes[:3]} - {None}) <= 1:
            infos, is_single = tuple([x.info for x in ordered]), shapes[0][0] in (1, None)
            yield Head("ssd", infos, are_fractions=True, may_be_swapped=True, shows_in_values=is_single)


def _shown_by_graph(output: _Output, fitting: Sequence[Head], size: InputSize | None) -> Head | None:
    likely = [head for head in fitting if head.anchors and is_likely(head)]
    if not (likely and size and output.node and (response := ZeroResponse.of(output.node, output.info))):
        return None
    for head in likely:
        values = response.values[0] if head.channel_axis == 1 else response.values[0].T
        scores = len(list(takewhile(lambda row: is_near(row, 0.5, 0.02), values[4:])))
        if head.anchors and 4 + scores > FIRST_CLASS[head.name]:
            cells = head.anchors.cells(size).value()
            for are_fractions in (False, True):
                boxes = values[:4] * (np.array(size[::-1] * 2)[:, None] if are_fractions else 1)
                if _is_at_rest(head.name, boxes / cells[2], cells[:2] / cells[2], response.widths):
                    return replace(head, channels=4 + scores, are_fractions=are_fractions)
    return None


def _is_at_rest(name: HeadName, boxes: Array, cells: Array, widths: frozenset[int]) -> bool:
    """Whether this head makes these centres and sides of zeros. All are counted in strides."""
    centres, sides, tolerance = boxes[:2], boxes[2:], 0.2
    if name == "yolox":  # the box and the objectness have convolutions of their own
        return not boxes.any() and widths >= {1, 4}
    if name == "yolox-decoded":
        return is_near(centres, cells, tolerance) and is_near(sides, 1, tolerance)
    if name == "yolov8":  # 15 is twice the mean of its 16 bins, where no convolution sums them
        is_sized = is_near(sides, 0, tolerance) or is_near(sides, 15, tolerance)
        return is_sized and is_near(centres, cells + 0.5, tolerance)
    # YOLOv5's sides are its anchors' own. Its TFLite files put the three anchors of a cell together.
    is_centred = is_near(np.sort(centres), np.sort(cells) + 0.5, tolerance)
    return is_centred and len(np.unique(sides, axis=1).T) <= _MOST_ANCHOR_SHAPES and bool(sides.any())


def _stated(output: _Output, fitting: Sequence[Head], statements: Statements) -> Head | None:
    """By the metadata that Ultralytics and the YOLOv5 repository write."""
    heads, classes = {head.name: head for head in fitting}, _class_count(statements)
    is_packed = "names" not in statements.metadata  # as in TFLite, for which boxes are made fractions
    if statements.is_ultralytics and "task" in statements.notes:
        if statements.notes["task"] not in ("detect", "segment", "pose", "obb"):
            return None
        arguments = statements.literal("args")
        has_rows = statements.literal("end2end") or (isinstance(arguments, dict) and arguments.get("nms"))
        raw = heads.get("yolov8")
        if not has_rows and raw and classes and output.shape and (channels := output.shape[raw.channel_axis]):
            is_counted = is_likely(raw) or output.shape[3 - raw.channel_axis] is None
            if is_counted and channels >= 4 + classes:
                return replace(raw, are_fractions=is_packed)
        # Before it stated `end2end`, YOLOv10 could be told by having fewer rows than anchors.
        is_short = output.shape and output.shape[2] == ROW_LENGTH and "end2end" not in statements.notes
        if "end-to-end" in heads and (has_rows or (is_short and not (raw and raw.anchors))):
            return replace(heads["end-to-end"], are_fractions=None if is_packed else False)
    elif classes and "stride" in statements.notes and (raw := heads.get("yolov5")) and is_likely(raw):
        return raw
    return None


def _class_count(statements: Statements) -> int | None:
    names = statements.literal("names")
    return len(names) if isinstance(names, dict | list) else None


def _as_asked(asked: HeadName, candidates: Sequence[Head], outputs: Sequence[_Output]) -> Head:
    heads = [head for head in candidates if head.name == asked]
    heads = [head for head in heads if is_likely(head)] or heads
    if len(heads) != 1:
        how_many = "several" if heads else "none"
        raise InputError(f"head={asked!r} fits {how_many} of {_listed([x.info for x in outputs])}")
    return heads[0]


def _with_classes(head: Head, output: _Output, outputs: Sequence[_Output], statements: Statements) -> Head:
    """Says where the classes end, or refuses channels of which that is unknown."""
    task, description = statements.notes.get("task"), f"{statements.notes.get('description')}".upper()
    if statements.is_ultralytics and task == "obb":
        raise UnsupportedError("boxes are upright, but this detector's are rotated (its task is 'obb')")
    if statements.notes.get("head") == "RTDETRDecoder" or "RTDETR" in description.replace("-", ""):
        raise UnsupportedError("boxes cannot be taken from the head of an RT-DETR")
    total = output.shape[head.channel_axis] if output.shape else None
    masks = {extent for x in outputs if x.shape and len(x.shape) == 4 for extent in x.shape[1::2]}
    if head.name == "end-to-end":
        channels: int | None = ROW_LENGTH
    else:
        classes = _class_count(statements)
        channels = (
            head.channels or (classes and FIRST_CLASS[head.name] + classes) or (None if masks else total)
        )
    has_extras = statements.is_ultralytics and task in ("segment", "pose")
    if total and channels != total:
        if not (channels and channels < total and (has_extras or total - channels in masks)):
            known = f"{channels} hold a box and its scores" if channels else "some may be for masks"
            raise InputError(
                f"output {output.info.name!r} has {total} channels, of which as {head.name!r} {known}, "
                "and the file does not say what the others are"
            )
    return replace(head, channels=channels)


def _check_batch(output: _Output) -> None:
    if output.shape and output.shape[0] not in (1, None):
        raise InputError(
            f"boxes are for one picture at a time, but the model has a batch of {output.shape[0]}"
        )
