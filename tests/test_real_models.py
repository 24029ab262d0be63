"""Published models and the shared cases, each against ONNX Runtime or LiteRT."""

import contextlib

import numpy as np
import pytest
from PIL import Image

import lanewise
from tests.support.availability import SHARED
from tests.support.onnx_models import runtime_session
from tests.support.tflite_models import litert_session

RAW, UNIT, SIGNED, IMAGENET = (0, 255), (0, 1), (-1, 1), (-2, 2.4)

# The range of each model's input values, and the shape to use where the file leaves it free.
FLOAT_MODELS = {
    "derived_dfn3_dwdeconv.onnx": (SIGNED, (1, 64, 10, 0)),
    "fastestdet.onnx": (UNIT, None),
    "gtcrn.onnx": (SIGNED, None),
    "picodet_xs_320.onnx": (IMAGENET, None),
    "ppocr_cls.onnx": (SIGNED, (5, 3, 48, 192)),
    "ppocr_det.onnx": (SIGNED, (1, 3, 192, 384)),
    "ppocr_rec.onnx": (SIGNED, (2, 3, 48, 331)),
    "sinet.onnx": ((-2 / 255, 2 / 255), None),  # standardised, then divided by 255
    "squeezenet_fp16.onnx": (RAW, None),
    "superres_espcn.onnx": (UNIT, (1, 1, 224, 224)),
    "ultraface_rfb320.onnx": (SIGNED, None),
    "yolox_nano.onnx": (RAW, None),
    "yunet_n_320.onnx": (RAW, None),
    "yunet_n_dyn.onnx": (RAW, (1, 3, 224, 288)),
    "derived_deeplabv3_s2b.tflite": (SIGNED, None),
    "dilated_conv_s2b.tflite": (SIGNED, (2, 37, 40, 3)),
    "mobilenet_v1_025_f32.tflite": (SIGNED, None),
    "mp_face_full_sparse.tflite": (SIGNED, None),
    "mp_face_landmark.tflite": (UNIT, None),
    "mp_face_short.tflite": (SIGNED, None),
    "mp_hand_lite.tflite": (UNIT, None),
    "mp_palm_lite.tflite": (UNIT, None),
    "mp_selfie.tflite": (UNIT, None),
    "resnet8_f32.tflite": (RAW, None),
    "slimnet_portrait.tflite": (UNIT, None),
    "vww_f32.tflite": (UNIT, None),
}
QUANTISED_MODELS = {
    "derived_yunet_qdq.onnx": RAW,
    "shufflenet_v2_int8.onnx": IMAGENET,
    "kws_hybrid.tflite": (-20, 20),
    "mobilenet_v1_025_u8.tflite": RAW,
    "mobilenet_v2_int8.tflite": RAW,
    "vww_int8.tflite": (-128, 127),
}


def path_of(shared, name):
    return shared / "models" / name.rpartition(".")[2] / name


def peer(path, optimised=True):
    if path.suffix == ".onnx":
        return runtime_session(path, optimised)
    return litert_session(path, "AUTO" if optimised else "BUILTIN_REF")


def feeds_for(model, values, free_shape, rng, photo=None):
    """A crop of the photo for whichever input is an image, and noise for any other."""
    feeds = {}
    for info in model.inputs:
        shape = [n if isinstance(n, int) else (free_shape or (1,))[axis] for axis, n in enumerate(info.shape)]
        shares = rng.random(shape)
        channels_first = len(shape) == 4 and shape[1] in (1, 3)
        if photo and len(shape) == 4 and (channels_first or shape[3] in (1, 3)):
            depth, height, width = shape[1:] if channels_first else (shape[3], *shape[1:3])
            box = tuple(np.tile(photo.size, 2) * rng.uniform([0, 0, 0.8, 0.8], [0.2, 0.2, 1, 1]))
            pixels = np.asarray(photo.convert("RGB").resize((width, height), box=box))[..., :depth] / 255
            shares = np.broadcast_to(pixels.transpose(2, 0, 1) if channels_first else pixels, shape)
        feeds[info.name] = (values[0] + shares * (values[1] - values[0])).astype(info.dtype)
    return feeds


def test_every_shared_model_is_listed(shared):
    assert {path.name for path in shared.glob("models/*/*") if path.parent.name != "licences"} == {
        *FLOAT_MODELS,
        *QUANTISED_MODELS,
    }


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_float_model(shared, name):
    path, rng = path_of(shared, name), np.random.default_rng(0)
    falls_back = name == "gtcrn.onnx"
    with pytest.warns(match="GRU, ScatterND") if falls_back else contextlib.nullcontext():
        model = lanewise.load(path, fallback="warn" if falls_back else "error")
    oracle, tolerance = peer(path), 2e-3 if "fp16" in name else 1e-3
    with Image.open(shared / "images" / ("page.png" if "ppocr" in name else "astronaut.png")) as photo:
        for picture in (photo, None):
            feeds = feeds_for(model, *FLOAT_MODELS[name], rng, picture)
            found, expected = model.run(feeds), oracle(feeds)
            assert list(found) == list(expected)
            for output, array in expected.items():
                assert (found[output].dtype, found[output].shape) == (array.dtype, array.shape)
                limit = tolerance * float(abs(array).max()) + 1e-6
                np.testing.assert_allclose(found[output], array, rtol=0, atol=limit, err_msg=output)


@pytest.mark.parametrize("name", QUANTISED_MODELS)
def test_quantised_model(shared, name):
    """One rounding that goes the other way spreads, so the yardstick is how far a peer is from itself."""
    path, rng = path_of(shared, name), np.random.default_rng(0)
    model = lanewise.load(path, fallback="error")
    photos = [Image.open(shared / "images" / f"{n}.png").copy() for n in ("astronaut", "cat", "coffee")]
    inputs = [feeds_for(model, QUANTISED_MODELS[name], None, rng, photo) for photo in [*photos, None] * 5]
    ours, optimised, reference = (
        np.array(
            [np.concatenate([array.ravel() for array in run(feeds).values()]) for feeds in inputs], float
        )
        for run in (model.run, peer(path), peer(path, optimised=False))
    )
    distance, spread = (np.sqrt(np.mean((other - optimised) ** 2)) for other in (ours, reference))
    if name == "shufflenet_v2_int8.onnx":  # integer operators throughout, so both paths should be the same
        assert distance <= np.diff(np.unique(optimised)).min()
    else:
        assert distance <= 1.5 * spread


@pytest.mark.parametrize("name", [path.stem for path in sorted(SHARED.glob("cases/*.onnx"))] or ["none"])
def test_shared_case(shared, name):
    with np.load(shared / "cases" / f"{name}.npz") as file:
        arrays = dict(file)
    expected = {key.partition(":")[2]: arrays.pop(key) for key in list(arrays) if key.startswith("expected:")}
    found = lanewise.load(shared / "cases" / f"{name}.onnx", fallback="error").run(arrays)
    assert found.keys() == expected.keys()
    for output, array in expected.items():
        np.testing.assert_allclose(found[output], array, rtol=1e-4, atol=1e-5, strict=True, err_msg=output)
