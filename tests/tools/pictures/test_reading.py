import struct
from io import BytesIO

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from lanewise.tools.pictures.reading import as_frame, least_size, read_picture

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


def saved(image, kind, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    image.save(file := BytesIO(), kind, **options)
    return BytesIO(file.getvalue())


@pytest.mark.parametrize(
    ("kind", "image"),
    [
        ("PNG", Image.fromarray(GREY)),
        ("GIF", Image.fromarray(GREY).convert("P")),
        ("PNG", Image.fromarray(GREY).convert("LA")),
        ("PNG", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("PPM", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("TIFF", Image.fromarray(GREY).convert("CMYK")),
    ],
)
def test_every_mode_gives_the_same_pixels(kind, image):
    assert np.array_equal(as_frame(read_picture(saved(image, kind)).image, "rgb"), np.dstack([GREY] * 3))


def test_a_transparent_colour_is_white():
    image = read_picture(saved(Image.fromarray(GREY), "PNG", transparency=10)).image
    assert np.array_equal(as_frame(image, "gray"), np.where(GREY == 10, 255, GREY))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_photo_is_turned_upright(kind):
    image = read_picture(saved(Image.fromarray(np.rot90(COLOUR)), kind, 6)).image
    assert np.array_equal(as_frame(image, "bgr"), COLOUR[..., ::-1])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_upright_though_another_tag_has_the_wrong_type(kind):
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    image = Image.fromarray(COLOUR)
    expected = read_picture(saved(image, kind, 6)).image
    assert expected.size == (4, 6)
    assert np.array_equal(read_picture(saved(image, kind, exif=exif)).image, expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mark_in_a_reduced_jpeg_is_found_where_the_whole_picture_has_it(orientation):
    """Its sides are 1 and 3 more than multiples of 8, so they are rounded up by 7 and 5."""
    pixels = np.zeros((83, 161), np.uint8)
    pixels[16:40, 104:144] = 255
    file = saved(Image.fromarray(pixels), "JPEG", orientation)
    whole = ImageOps.exif_transpose(Image.open(file))
    picture = read_picture(file, lambda size: (size[0] // 8, size[1] // 8))

    def mark(image):
        return image.convert("L").point(lambda level: level > 128).getbbox()

    assert (picture.reduction, picture.whole_size) == (8, whole.size)
    edges = picture.in_whole(np.array([mark(picture.image), (0, 0, *picture.image.size)]))
    assert edges.tolist() == [list(mark(whole)), [0, 0, *whole.size]]


@pytest.mark.parametrize(
    ("fit", "orientation", "reduction"),
    [("stretch", 1, 1), ("crop", 1, 1), ("letterbox", 1, 8), ("stretch", 6, 4), ("letterbox", 6, 4)],
)
def test_a_jpeg_is_reduced_only_as_far_as_the_fit_allows(fit, orientation, reduction):
    file = saved(Image.new("RGB", (400, 100)), "JPEG", orientation)
    assert read_picture(file, lambda whole: least_size(whole, (20, 80), fit)).reduction == reduction
