"""Random frames and settings, and what OpenCV or Pillow makes of them."""

import numpy as np
from PIL import Image, ImageOps

import lanewise
from tests.support.availability import require_module
from tests.support.guarded import guarded

SOURCES = ("rgb", "bgr", "rgba", "bgra", "gray", "nv12", "i420")
FITS = ("stretch", "crop", "letterbox")


def random_settings(rng, channels, **given):
    """`rng` is Python's."""
    fields = {
        "source": rng.choice(SOURCES),
        "order": rng.choice(("rgb", "bgr")),
        "fit": rng.choice(FITS),
    } | given
    if fields["fit"] == "letterbox":
        fields |= {"fill": rng.choices(range(256), k=channels), "align": rng.choice(("centre", "top-left"))}
    return lanewise.Preprocess(**fields)


def random_frame(rng, source, height, width, at_end=True):
    """Noise, in rows that may lie apart, between protected pages. YUV's sides are rounded up to even ones."""
    pixel = () if source in ("gray", "nv12", "i420") else (len(source),)
    if source in ("nv12", "i420"):
        height, width = (height + 1) // 2 * 3, width + width % 2
    row = width * int(np.prod(pixel))
    stride = row + rng.choice((0, 0, 1, 3, 7, 8, 61))
    memory = guarded((height - 1) * stride + row, np.uint8, at_end)
    memory[...] = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, memory.shape)
    strides = (stride, *pixel, 1) if pixel else (stride, 1)
    return np.ndarray((height, width, *pixel), np.uint8, memory, strides=strides)


def picture_of(frame, settings, channels, size):
    """Levels, channels last. `size` is a width and a height."""
    cv2 = require_module("cv2")
    source = {"nv12": "YUV2RGBA_NV12", "i420": "YUV2RGBA_I420"}.get(settings.source)
    colours = frame
    if settings.source != "rgba":
        colours = cv2.cvtColor(frame, getattr(cv2, f"COLOR_{source or settings.source.upper() + '2RGBA'}"))
    planes = [colours[..., "rgba".index(name)] for name in f"{settings.order or 'rgb'}a"[:channels]]
    planes = [cv2.cvtColor(colours, cv2.COLOR_RGBA2GRAY)] if channels == 1 else planes
    fills = np.broadcast_to(settings.fill or 0, channels)
    fitted = [
        _fitted(np.ascontiguousarray(x), settings, size, fill) for x, fill in zip(planes, fills, strict=True)
    ]
    return np.stack(fitted, axis=-1)


def _fitted(plane, settings, size, fill):
    def resized(plane, size):
        if settings.antialias:
            return np.array(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
        return require_module("cv2").resize(plane, size)

    if settings.fit == "crop" and settings.antialias:
        return np.array(ImageOps.fit(Image.fromarray(plane), size, Image.Resampling.BILINEAR))
    (source, sides), (place, inner) = windows_of(plane.shape[::-1], settings, size)
    box = np.full(size[::-1], fill, np.uint8)
    box[_region(place, inner)] = resized(plane[_region(source, sides)], tuple(inner.tolist()))
    return box


def _region(corner, sides):
    return slice(corner[1], corner[1] + sides[1]), slice(corner[0], corner[0] + sides[0])


def windows_of(sides, settings, size):
    """The part of a frame that is resized, and where it goes in the input. Each is a corner and its sides."""
    sides, size, zero = np.array(sides), np.array(size), np.zeros(2, int)
    if settings.fit == "letterbox":
        inner = np.maximum(np.rint(sides * (size / sides).min()), 1).astype(int)
        return (zero, sides), ((size - inner) // 2 if settings.align == "centre" else zero, inner)
    inner = (
        np.maximum(np.rint(size / (size / sides).max()), 1).astype(int) if settings.fit == "crop" else sides
    )
    return ((sides - inner) // 2, inner), (zero, size)


def tensor_of(frame, settings, size, channels=3):
    """A float input, channels first, as NumPy computes it in float32."""
    levels = picture_of(frame, settings, channels, size).astype(np.float32)
    values = (levels - np.float32(settings.mean)) / np.float32(settings.std)
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None])
