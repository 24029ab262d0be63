"""Now and then a case's first input is what OpenCV makes of a frame, and lanewise also gets the frame.

It may then take boxes from one output too, as if that were a YOLOv5's.
"""

from typing import NamedTuple

import numpy as np

import lanewise
from lanewise.api.loading import load_origin
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.importers import find_model
from lanewise.importers.ends.pictures import PictureInput
from lanewise.program.ends import Ends
from tests.mixed.builder import EIGHT_BIT, FLOAT
from tests.mixed.graph import Sample, Tensor
from tests.support.detectors import decoded, expected_boxes
from tests.support.frames import random_frame, random_settings, tensor_of, windows_of

_SIDES = (1, 2, 3, 7, 16, 19, 34, 67)


class Framing(NamedTuple):
    input: Tensor
    settings: lanewise.Preprocess
    frames: list[np.ndarray]  # one for each call
    head: Tensor | None = None


def add_picture(g):
    """Its values are eighths, as most inputs' are. Sides that vary follow the frame."""
    channels, dtype, sizes = (
        g.one_of(3, 3, 1, 4),
        g.one_of(FLOAT, FLOAT, *EIGHT_BIT),
        list(zip(g.widths, g.heights, strict=True)),
    )
    is_open = len(set(sizes)) > 1
    options = {"source": g.one_of("bgr", "rgba", "gray"), "size": "frame"} if is_open else {"size": sizes[0]}
    mean, std = g.rng.choices((112, 128, 136), k=channels), g.one_of(8, 32)
    if dtype != FLOAT and g.is_onnx:  # which has no scale at its inputs
        mean, std = 0, 1
    settings = random_settings(g.rng, channels, mean=mean, std=std, **options)
    frames = [
        random_frame(g.rng, settings.source, *(size[::-1] if is_open else g.rng.choices(_SIDES, k=2)))
        for size in sizes
    ]
    arrays = [tensor_of(frame, settings, size, channels) for frame, size in zip(frames, sizes, strict=True)]
    arrays = arrays if g.is_onnx else [array.transpose(0, 2, 3, 1) for array in arrays]
    x = g.input([array.shape for array in arrays], dtype)
    if dtype != FLOAT:
        limits, (scale, zero, _) = np.iinfo(dtype), x.grid
        arrays = [
            y + limits.min if g.is_onnx else (np.rint(y / scale) + zero).clip(limits.min, limits.max)
            for y in arrays
        ]
    x.samples = [Sample(np.ascontiguousarray(array, dtype)) for array in arrays]
    x.open_axes = () if not is_open else (2, 3) if g.is_onnx else (1, 2)
    g.pool.append(x)
    return Framing(x, settings, frames)


def add_head(g, framing):
    """Any float tensor of a suitable size becomes rows of a box, an objectness and some scores."""
    x = g.find(lambda x: x.dtype == FLOAT and None not in x.shape and any(_row_lengths(x)))
    if x is None or not g.step(lambda g: g.reshape(x, [1, -1, g.rng.choice(_row_lengths(x))])):
        return framing
    return framing._replace(head=g.pool[-1])


def _row_lengths(x):
    return [length for length in range(6, 30) if x.most_elements and x.most_elements % length == 0]


def results_from_frames(case, plain):
    """The outputs of each call; none if the model leaves in doubt which input and axes are the picture."""
    framing, settings, contents = case.framing, case.settings, case.format.write(case.graph)
    pictures = [(x.info.name, x.channels_first, x.channels) for x in map(PictureInput.of, plain.inputs) if x]
    is_onnx = case.format.NAME == "onnx"
    if pictures != [(framing.input.name, is_onnx, framing.input.shape[1 if is_onnx else 3])]:
        return []
    model = _with_boxes(contents, framing, settings) if framing.head in case.graph.outputs else None
    has_head = model is not None
    model = model or lanewise.load(
        contents, settings.threads, preprocess=framing.settings, precision=settings.precision
    )
    calls = [
        feeds | {framing.input.name: frame} for feeds, frame in zip(case.feeds, framing.frames, strict=True)
    ]
    results = list(map(model.stream().run, calls))
    for outputs, frame, shape in zip(results, framing.frames, framing.input.shapes, strict=True):
        if has_head:
            size = shape[:1:-1] if is_onnx else shape[2:0:-1]
            expected = _boxes(outputs[framing.head.name][0], frame, framing.settings, size)
            np.testing.assert_allclose(outputs[model.outputs[-1].name], expected, 1e-4, 1e-3)
    return [[x[info.name] for info in plain.outputs] for x in results]


def _with_boxes(contents, framing, settings):
    """It keeps its own outputs too, as for `run`. None if their shapes leave the head in doubt."""
    ends = Ends(framing.settings, lanewise.Boxes(0.1, 0.43, head="yolov5", limit=20), is_for_run=True)
    options = LoadOptions(settings.threads, "warn", lanewise.Limits(), settings.precision, ends=ends)
    try:
        model = lanewise.Model(load_origin(Origin(*find_model(contents)), options))
    except lanewise.InputError as error:
        assert "head='yolov5'" in str(error)
        return None
    return model if model.preprocess.source == framing.settings.source else None  # `run` may want alpha


def _boxes(rows, frame, settings, size):
    boxes = decoded("yolov5", rows, size)
    boxes = expected_boxes(boxes[rows[:, 4] >= np.float32(0.1)], 0.1, 0.43, 20)
    sides = frame.shape[1], len(frame) // 3 * 2 if settings.is_yuv else len(frame)
    (source, lengths), (place, pixels) = windows_of(sides, settings, size)
    corners = boxes[:, :4].reshape(-1, 2, 2) * (1 if np.abs(rows[:, :4]).max() > 4 else size)
    boxes[:, :4] = ((corners - place) * lengths / pixels + source).clip(0, sides).reshape(-1, 4)
    return boxes
