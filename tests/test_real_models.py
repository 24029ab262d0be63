"""Published models and the shared cases, each against ONNX Runtime or LiteRT."""

from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import lanewise
from tests.support.availability import SHARED
from tests.support.onnx_models import runtime_session
from tests.support.tflite_models import litert_session

RAW, UNIT, SIGNED, IMAGENET = (0, 255), (0, 1), (-1, 1), (-2, 2.4)


class FloatModel(NamedTuple):
    values: tuple[float, float]  # the range of its input
    tolerance: float  # as a share of an output's largest value: ten times the worst error of AVX2 and SSE2
    free_shape: tuple[int, ...] | None = None  # for the extents that the file leaves free
    peer_error: float = 0  # absolute


FLOAT_MODELS = {
    "derived_dfn3_dwdeconv.onnx": FloatModel(SIGNED, 8e-6, (1, 64, 10, 0)),
    "fastestdet.onnx": FloatModel(UNIT, 8e-5),
    "gtcrn.onnx": FloatModel(SIGNED, 2e-5),
    "picodet_xs_320.onnx": FloatModel(IMAGENET, 6e-4),
    "ppocr_cls.onnx": FloatModel(SIGNED, 5e-5, (5, 3, 48, 192)),
    # Noise gives a map of nearly zero, where ONNX Runtime's sigmoid has few right digits.
    "ppocr_det.onnx": FloatModel(SIGNED, 4e-4, (1, 3, 192, 384), peer_error=1e-6),
    "ppocr_rec.onnx": FloatModel(SIGNED, 1e-4, (2, 3, 48, 331)),
    "sinet.onnx": FloatModel((-2 / 255, 2 / 255), 1e-4),  # standardised, then divided by 255
    "squeezenet_fp16.onnx": FloatModel(RAW, 1e-3),  # one step of its float16 output
    "superres_espcn.onnx": FloatModel(UNIT, 1e-5, (1, 1, 224, 224)),
    "ultraface_rfb320.onnx": FloatModel(SIGNED, 1e-5),
    "yolox_nano.onnx": FloatModel(RAW, 2e-4),
    "yunet_n_320.onnx": FloatModel(RAW, 3e-4),
    "yunet_n_dyn.onnx": FloatModel(RAW, 4e-4, (1, 3, 224, 288)),
    "derived_deeplabv3_s2b.tflite": FloatModel(SIGNED, 1e-5),
    "dilated_conv_s2b.tflite": FloatModel(SIGNED, 2e-6, (2, 37, 40, 3)),
    "mobilenet_v1_025_f32.tflite": FloatModel(SIGNED, 5e-5),
    "mp_face_full_sparse.tflite": FloatModel(SIGNED, 1e-5),
    "mp_face_landmark.tflite": FloatModel(UNIT, 1e-5),
    "mp_face_short.tflite": FloatModel(SIGNED, 1e-5),
    "mp_hand_lite.tflite": FloatModel(UNIT, 1e-4),
    "mp_palm_lite.tflite": FloatModel(UNIT, 1e-5),
    "mp_selfie.tflite": FloatModel(UNIT, 5e-4),
    "resnet8_f32.tflite": FloatModel(RAW, 2e-5),
    "slimnet_portrait.tflite": FloatModel(UNIT, 2e-5),
    "vww_f32.tflite": FloatModel(UNIT, 2e-6),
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


_PORTABLE = pytest.mark.portable  # one whole model is all that emulation has time for


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=_PORTABLE if name == "yunet_n_dyn.onnx" else ()) for name in FLOAT_MODELS],
)
def test_float_model(shared, name):
    path, rng = path_of(shared, name), np.random.default_rng(0)
    model = lanewise.load(path, fallback="error")
    oracle, case = peer(path), FLOAT_MODELS[name]
    with Image.open(shared / "images" / ("page.png" if "ppocr" in name else "astronaut.png")) as photo:
        for picture in (photo, None):
            feeds = feeds_for(model, case.values, case.free_shape, rng, picture)
            found, expected = model.run(feeds), oracle(feeds)
            assert list(found) == list(expected)
            for output, array in expected.items():
                assert (found[output].dtype, found[output].shape) == (array.dtype, array.shape)
                limit = case.tolerance * float(abs(array).max()) + case.peer_error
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


@pytest.mark.portable
@pytest.mark.parametrize("name", [path.stem for path in sorted(SHARED.glob("cases/*.onnx"))] or ["none"])
def test_shared_case(shared, name):
    with np.load(shared / "cases" / f"{name}.npz") as file:
        arrays = dict(file)
    expected = {key.partition(":")[2]: arrays.pop(key) for key in list(arrays) if key.startswith("expected:")}
    found = lanewise.load(shared / "cases" / f"{name}.onnx", fallback="error").run(arrays)
    assert found.keys() == expected.keys()
    for output, array in expected.items():
        np.testing.assert_allclose(found[output], array, rtol=1e-4, atol=1e-5, strict=True, err_msg=output)
