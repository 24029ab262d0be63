"""A model's output as a picture."""

import colorsys
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.importers.ends.results import PictureOutput
from lanewise.tools.pictures.detections import Detection
from lanewise.tools.pictures.reading import on_white
from lanewise.tools.text import plain

# Class 0 is black; steps of the golden ratio keep the other hues apart.
_PALETTE = [0, 0, 0] + [
    round(255 * part) for i in range(255) for part in colorsys.hsv_to_rgb(i * 0.618 % 1, 0.8, 1)
]


def render(output: Array, bgr: bool) -> tuple[Image.Image, str]:
    """The picture, and how the numbers were read."""
    form = PictureOutput.of(output.shape, output.dtype)
    if not form or not output.size:
        raise InputError(f"an output of shape {output.shape} is not one mask or picture; save it as .npz")
    planes, channels = np.atleast_3d(output.reshape(output.shape[-3:])), form.channels
    planes = np.nan_to_num(np.moveaxis(planes, 0, 2) if form.channels_first else planes, posinf=0, neginf=0)
    if form.kind == "pair":
        return Image.fromarray(planes[..., 1] > planes[..., 0]).convert("L"), "white where class 1 wins"
    if form.kind == "classes":
        classes = planes.argmax(2) if channels > 1 else planes[..., 0]
        if classes.min() < 0 or classes.max() > 255:
            raise InputError("a PNG file holds only the classes 0 to 255; save the output as .npz")
        picture = Image.fromarray(classes.astype(np.uint8))
        picture.putpalette(_PALETTE)
        return picture, "a colour for each class"
    black, white = _range(planes)
    brightness = np.clip((planes.astype(np.float64) - black) / (white - black), 0, 1)
    levels = np.rint(brightness * 255).astype(np.uint8)
    pixels = levels[..., 0] if channels == 1 else levels[..., :: -1 if bgr else 1]
    return Image.fromarray(pixels), f"{black:g} as black, {white:g} as white"


def with_boxes(picture: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    """A colour for each class. The first detection lies on top."""
    canvas = on_white(picture).copy()
    pen, line = ImageDraw.Draw(canvas), max(2, round(max(picture.size) / 320))
    font = ImageFont.load_default(7 * line)
    for detection in reversed(detections):
        first = 3 * (1 + detection.index % 255)
        colour, caption = tuple(_PALETTE[first : first + 3]), plain(detection.caption)
        pen.rectangle(detection.box, outline=colour, width=line)
        corner = detection.box[0] + line, detection.box[1] + line
        pen.rectangle(pen.textbbox(corner, caption, font, stroke_width=line), colour)
        pen.text(corner, caption, "black", font)
    return canvas


def as_png(picture: Image.Image) -> bytes:
    picture.save(file := BytesIO(), "PNG")
    return file.getvalue()


def _range(planes: Array) -> tuple[float, float]:
    """The usual range that the values fit, with room to overshoot. Depths and logits get their own."""
    if planes.dtype == np.uint8:
        return 0, 255
    low, high = float(planes.min()), float(planes.max())
    if low >= -1.5 and high <= 1.5:
        return (0, 1) if low >= -0.5 else (-1, 1)
    return (0, 255) if planes.shape[2] == 3 or low == high else (low, high)
