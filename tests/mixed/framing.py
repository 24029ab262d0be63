"""Now and then a case's first input is what OpenCV makes of a frame, and lanewise also gets the frame."""

from typing import NamedTuple

import numpy as np

import lanewise
from lanewise.importers.ends.pictures import PictureInput
from tests.mixed.builder import EIGHT_BIT, FLOAT
from tests.mixed.graph import Sample, Tensor
from tests.support.frames import random_frame, random_settings, tensor_of

_SIDES = (1, 2, 3, 7, 16, 19, 34, 67)


class Framing(NamedTuple):
    input: Tensor
    settings: lanewise.Preprocess
    frames: list[np.ndarray]  # one for each call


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


def results_from_frames(case, plain):
    """The outputs of each call; none if the model leaves in doubt which input and axes are the picture."""
    framing, settings, contents = case.framing, case.settings, case.format.write(case.graph)
    pictures = [(x.info.name, x.channels_first, x.channels) for x in map(PictureInput.of, plain.inputs) if x]
    is_onnx = case.format.NAME == "onnx"
    if pictures != [(framing.input.name, is_onnx, framing.input.shape[1 if is_onnx else 3])]:
        return []
    options = {"preprocess": framing.settings, "precision": settings.precision}
    model = lanewise.load(contents, settings.threads, **options)
    calls = [
        feeds | {framing.input.name: frame} for feeds, frame in zip(case.feeds, framing.frames, strict=True)
    ]
    return [[x[info.name] for info in model.outputs] for x in map(model.stream().run, calls)]
