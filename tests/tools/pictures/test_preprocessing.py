import numpy as np
import pytest
from PIL import ExifTags, Image

from lanewise.errors import InputError
from lanewise.importers.ends.stated import Stated
from lanewise.program.interface import TensorInfo
from lanewise.tools.pictures.preprocessing import Fit, Frame, Preset, Recipe, read_picture

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


def fed(picture, shape=(1, 4, 6, 3), dtype="float32", scale=None, zero=None, **choices):
    frame = Frame.of(TensorInfo("x", shape, np.dtype(dtype), scale, zero))
    defaults = {"fit": Fit.STRETCH, "bgr": False, "preset": None, "mean": (), "std": ()}
    picture = Image.fromarray(picture).convert("RGBA") if isinstance(picture, np.ndarray) else picture
    array = Recipe.choose(frame, **defaults | choices).apply(picture, frame.size_for(picture.size))
    assert array.dtype == dtype
    return array


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("PALETTE.GIF", Image.fromarray(GREY).convert("P")),
        ("alpha.png", Image.fromarray(GREY).convert("LA")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("print.tiff", Image.fromarray(GREY).convert("CMYK")),
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, name, picture):
    picture.save(tmp_path / name)
    assert np.array_equal(fed(read_picture(tmp_path / name), dtype="uint8")[0], np.dstack([GREY] * 3))


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(fed(read_picture(tmp_path / "turned.png"), dtype="uint8")[0], COLOUR)


def test_transparent_pixels_are_white():
    assert (fed(np.dstack([COLOUR, 0 * GREY]), dtype="uint8") == 255).all()


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({"preset": Preset.UNIT}, COLOUR / 255),
        ({"preset": Preset.SIGNED}, COLOUR / 127.5 - 1),
        ({"preset": Preset.RAW, "bgr": True}, COLOUR[..., ::-1]),
        ({"preset": Preset.IMAGENET}, (COLOUR / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)),
        ({"mean": (0.5,), "std": (0.5, 0.25, 1)}, (COLOUR / 255 - 0.5) / (0.5, 0.25, 1)),
        ({"mean": (127,), "std": (128,)}, (COLOUR - 127.0) / 128),
        ({"mean": (0,), "std": (1,)}, COLOUR),
        ({"mean": (104, 117, 123), "bgr": True}, COLOUR[..., ::-1] - (104, 117, 123)),
    ],
)
def test_pixel_values(choices, expected):
    np.testing.assert_allclose(fed(COLOUR, **choices)[0], expected, atol=1e-5)


def test_quantised_inputs():
    assert np.array_equal(fed(COLOUR, dtype="int8", scale=0.1)[0], COLOUR.astype(int) - 128)
    found = fed(COLOUR, dtype="uint8", scale=1 / 64, zero=10, preset=Preset.SIGNED)[0]
    assert np.array_equal(found, np.clip(np.rint((COLOUR / 127.5 - 1) * 64) + 10, 0, 255))


def test_a_quantised_input_gets_the_stated_values_on_its_own_scale():
    signed = {"stated": Stated((127.5,), (127.5,), "a file")}
    found = fed(COLOUR, dtype="int8", scale=1 / 64, zero=10, **signed)[0]
    assert np.array_equal(found, np.rint((COLOUR / 127.5 - 1) * 64) + 10)
    assert np.array_equal(fed(COLOUR, dtype="uint8", **signed)[0], COLOUR)
    assert np.array_equal(fed(COLOUR, dtype="uint8", scale=0.01, stated=Stated((0,), (1,), ""))[0], COLOUR)
    for scale in (1 / 255, 1):
        with pytest.raises(InputError, match="cannot hold"):
            fed(COLOUR, dtype="uint8", scale=scale, **signed)


def test_layouts():
    assert np.array_equal(fed(COLOUR, ("n", 3, "h", "w"), "uint8"), COLOUR.transpose(2, 0, 1)[None])
    assert np.array_equal(fed(GREY, (1, 4, 6), "uint8"), GREY[None])
    assert fed(COLOUR, (1, 3, 8, None), "uint8").shape == (1, 3, 8, 12)


def test_crop_keeps_the_centre_and_letterbox_the_whole():
    assert np.array_equal(fed(COLOUR, (1, 4, 2, 3), "uint8", fit=Fit.CROP)[0], COLOUR[:, 2:4])
    boxed = fed(COLOUR, (1, 6, 6, 3), "uint8", fit=Fit.LETTERBOX)[0]
    assert np.array_equal(boxed[:4], COLOUR) and not boxed[4:].any()


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"shape": (1, 100)}, "not one picture"),
        ({"shape": (8, 3, 4, 6)}, "not one picture"),
        ({"mean": (1, 2)}, "one for each channel"),
        ({"std": (0,)}, "zero"),
        ({"dtype": "uint8", "preset": Preset.IMAGENET}, "plain uint8"),
    ],
)
def test_recipes_that_cannot_work(choices, message):
    with pytest.raises(InputError, match=message):
        fed(COLOUR, **choices)
