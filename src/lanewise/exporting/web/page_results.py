"""What the page has to know to show the model's outputs. They are read as `run` reads them."""

import math
from collections.abc import Sequence
from typing import Any

from lanewise.exporting.interface import CInterface
from lanewise.importers.ends.results import PictureOutput, is_vector
from lanewise.importers.ends.stated import Statements
from lanewise.importers.labels import (
    LabelError,
    class_labels_within,
    fit_labels,
    labels_within,
    without_background,
)


def result_settings(
    interface: CInterface, statements: Statements, labels: Sequence[str] | None
) -> dict[str, Any]:
    file, metadata = statements.file, statements.metadata

    def labels_for(classes: int) -> Sequence[str]:
        return class_labels_within(file, metadata, classes) if labels is None else fit_labels(labels, classes)

    if interface.postprocess:
        names = labels_within(file, metadata) if labels is None else without_background(labels)
        return {"kind": "boxes", "labels": names}
    shape = interface.outputs[0].shape if len(interface.outputs) == 1 else None
    if shape and shape[0] is None and _has_open_batch(interface):  # the page gives one picture
        shape = (1, *shape[1:])
    if shape is not None and None not in shape and is_vector((1, *shape)):
        return {"kind": "scores", "labels": labels_for(math.prod(filter(None, shape)))}
    picture = PictureOutput.of(shape, interface.outputs[0].dtype) if shape else None
    if picture and (picture.kind != "levels" or labels is None):
        return {
            "kind": "mask",
            "reading": picture.kind,
            "channels": picture.channels,
            "channelsFirst": picture.channels_first,
            "labels": labels_for(picture.channels) if picture.channels > 1 else labels or (),
        }
    if labels is not None:
        listed = ", ".join([f"{tensor.name!r} {tensor.shape}" for tensor in interface.outputs])
        raise LabelError(
            f"labels are for one output of classes, or for boxes, but the model gives {listed}. "
            "If it is a detector, give --boxes (postprocess=lanewise.Boxes() in Python)"
        )
    return {"kind": "outputs"}


def _has_open_batch(interface: CInterface) -> bool:
    ranges = interface.inputs[0].ranges
    return len(ranges) == 4 and len(ranges[0]) > 1
