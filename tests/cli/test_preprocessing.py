"""What a model is given when `lanewise run` is given a picture."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.onnx_models import Net
from tests.support.tflite_models import LiteNet

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
NOISE = np.random.default_rng(0).integers(0, 256, (24, 36, 3), np.uint8)


def identity(shape=(1, 4, 6, 3), dtype="float32", **metadata):
    net = Net()
    model = net.model(net.Identity(net.input(np.zeros(1, dtype), shape)))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "identity.onnx")
    return "identity.onnx"


@pytest.fixture
def fed(cli):
    def call(model, pixels, *options):
        Image.fromarray(pixels).save("a.png")
        outcome = cli("run", model, "a.png", "-o", "y.npy", *options)
        assert outcome.code == 0, outcome.err
        return np.load("y.npy")

    return call


def test_transparent_pixels_are_white_unless_the_model_takes_alpha(fed):
    clear = np.dstack([COLOUR, 0 * GREY])
    assert (fed(identity(dtype="uint8"), clear) == 255).all()
    assert np.array_equal(fed(identity((1, 4, 4, 6), "uint8"), np.dstack([COLOUR, GREY]))[0, 3], GREY)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--preset unit", COLOUR / 255),
        ("--preset signed", COLOUR / 127.5 - 1),
        ("--preset raw --bgr", COLOUR[..., ::-1]),
        ("--preset imagenet", (COLOUR / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)),
        ("--mean 0.5 --std 0.5,0.25,1", (COLOUR / 255 - 0.5) / (0.5, 0.25, 1)),
        ("--mean 127 --std 128", (COLOUR - 127.0) / 128),
        ("--mean 0 --std 1", COLOUR),
        ("--mean 104,117,123 --bgr", COLOUR[..., ::-1] - (104, 117, 123)),
    ],
)
def test_pixel_values(fed, options, expected):
    np.testing.assert_allclose(fed(identity(), COLOUR, *options.split())[0], expected, atol=1e-5)


def test_quantised_inputs(fed):
    net = LiteNet()
    x = net.input(np.zeros((1, 4, 6, 3), np.int8), (1 / 64, 10))
    net.add("RESHAPE", x, np.int32([4, 6, 3]), dtype=np.int8, grid=(1 / 64, 10))
    Path("m.tflite").write_bytes(net.model())
    assert np.array_equal(fed("m.tflite", COLOUR), COLOUR.astype(int) - 128)
    assert np.array_equal(fed("m.tflite", COLOUR, "--preset", "raw"), COLOUR.astype(int) - 128)
    expected = np.rint((COLOUR / 127.5 - 1) * 64) + 10
    assert np.array_equal(fed("m.tflite", COLOUR, "--preset", "signed"), expected)


def test_layouts(fed):
    assert np.array_equal(fed(identity(("n", 3, "h", "w"), "uint8"), COLOUR), COLOUR.transpose(2, 0, 1)[None])
    assert np.array_equal(fed(identity((1, 4, 6), "uint8"), GREY), GREY[None])
    assert fed(identity((1, 3, 8, None), "uint8"), COLOUR).shape == (1, 3, 8, 12)


def test_crop_keeps_the_centre_and_letterbox_the_whole(fed):
    assert np.array_equal(fed(identity((1, 4, 2, 3), "uint8"), COLOUR, "--fit", "crop")[0], COLOUR[:, 2:4])
    square = identity((1, 6, 6, 3), "uint8")
    boxed = fed(square, COLOUR, "--fit", "letterbox")[0]
    assert np.array_equal(boxed[:4], COLOUR) and not boxed[4:].any()
    boxed = fed(square, COLOUR, "--fit", "letterbox", "--fill", 7, "--align", "centre")[0]
    assert np.array_equal(boxed[1:5], COLOUR) and (boxed[::5] == 7).all()


@pytest.mark.parametrize(
    ("metadata", "options", "is_pillows"),
    [
        ({}, [], True),
        ({}, ["--no-antialias"], False),
        ({"author": "Ultralytics", "task": "detect"}, [], False),
        ({"author": "Ultralytics", "task": "detect"}, ["--antialias"], True),
        ({"author": "Ultralytics", "task": "classify"}, [], True),
    ],
)
def test_resizing_is_pillows_but_for_an_ultralytics_detector(fed, metadata, options, is_pillows):
    if is_pillows:
        expected = np.array(Image.fromarray(NOISE).resize((6, 4), Image.Resampling.BILINEAR))
    else:  # OpenCV blends only the four pixels in the middle of each 6x6
        expected = NOISE.reshape(4, 6, 6, 6, 3)[:, 2:4, :, 2:4].mean((1, 3))
    found = fed(identity(**metadata), NOISE, "--preset", "raw", *options)[0]
    np.testing.assert_allclose(found, expected, atol=1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"shape": (1, 100)}, [], "one picture"),
        ({"shape": (8, 3, 4, 6)}, [], "one picture"),
        ({}, ["--mean", "1,2"], "one for each channel"),
        ({}, ["--std", "0"], "--std cannot be zero"),
        ({"dtype": "uint8"}, ["--preset", "imagenet"], "plain uint8"),
        ({"dtype": "uint8"}, ["--score", "0.5"], "--score is for boxes"),
    ],
)
def test_options_that_cannot_work(cli, model, options, message):
    Image.fromarray(COLOUR).save("a.png")
    code, _, err = cli("run", identity(**model), "a.png", *options)
    assert code == 1 and message in err
