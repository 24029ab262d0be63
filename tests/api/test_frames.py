"""`load` with a `Preprocess`. The resizing itself is tested in kernels/test_frames.py."""

import json
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import lanewise
from lanewise import InputError, Preprocess
from tests.support.frames import picture_of, random_frame, tensor_of
from tests.support.onnx_models import parsed, runtime_session
from tests.support.small_models import saved, two_layers
from tests.support.tflite_models import LiteNet, litert_session

IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
FRAME = np.random.default_rng(0).integers(0, 256, (54, 96, 3), np.uint8)


def identity(shape="1,3,8,12", kind="float", **metadata):
    model = parsed(f"({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity (x) }}")
    onnx.helper.set_model_props(model, metadata)
    return model


def kernels_of(model, frame):
    return [step.kernel for step in model.profile({model.inputs[0].name: frame})]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_float_model_reads_the_frame_in_its_first_convolution(tmp_path, threads):
    path, settings = two_layers(tmp_path / "m.onnx", "1,3,320,320"), Preprocess("bgr", **IMAGENET)
    model = lanewise.load(path, threads, preprocess=settings)
    assert [(x.name, x.shape, x.dtype) for x in model.inputs] == [("x", ("height", "width", 3), np.uint8)]
    expected = runtime_session(onnx.load(path))({"x": tensor_of(FRAME, settings, (320, 320))})["y"]
    np.testing.assert_allclose(model(FRAME), expected, atol=1e-4)
    np.testing.assert_array_equal(model.run({"x": FRAME})["y"], model.stream()(FRAME))
    assert any(kernel.startswith("from bgr frame + conv 3x3") for kernel in kernels_of(model, FRAME))


def quantised_net(dtype, scale, zero):
    net = LiteNet()
    x = net.input(np.zeros((1, 200, 200, 3), dtype), (scale, zero))
    weights = np.random.default_rng(0).integers(0, 100, (8, 3, 3, 3)).astype(dtype)
    grid = 0.002, 50 if dtype == np.uint8 else 0
    operands = net.constant(weights, grid), net.constant(np.zeros(8, np.int32), (scale * 0.002, 0))
    options = {"options": "Conv2D", "strideW": 2, "strideH": 2, "dilationWFactor": 1, "dilationHFactor": 1}
    net.add("CONV_2D", x, *operands, dtype=dtype, grid=(0.03, 128 if dtype == np.uint8 else 0), **options)
    return net.model()


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -14), (np.uint8, 114)])
def test_a_quantised_input_is_quantised_with_its_own_scale(dtype, zero):
    contents, settings = quantised_net(dtype, 0.0186, zero), Preprocess("rgb", fit="crop", **IMAGENET)
    model, limits = lanewise.load(contents, 1, preprocess=settings), np.iinfo(dtype)
    values = np.rint(tensor_of(FRAME, settings, (200, 200)).transpose(0, 2, 3, 1) / np.float32(0.0186))
    quantised = np.ascontiguousarray((values + zero).clip(limits.min, limits.max), dtype)
    (expected,) = litert_session(contents)({"t0": quantised}).values()
    np.testing.assert_allclose(model(FRAME), expected, 0, 1)
    np.testing.assert_array_equal(model(FRAME), lanewise.load(contents)(quantised))
    assert any(kernel.startswith("from rgb frame + conv") for kernel in kernels_of(model, FRAME))
    with pytest.raises(InputError, match="does not state which pixel values"):
        lanewise.load(contents, preprocess=Preprocess("rgb"))


@pytest.mark.parametrize(("dtype", "scale", "zero"), [(np.int8, 1 / 255, -128), (np.uint8, 1 / 128, 128)])
def test_a_scale_that_spans_a_usual_range_states_it(dtype, scale, zero):
    contents, settings = quantised_net(dtype, scale, zero), Preprocess("rgb")
    levels = picture_of(FRAME, settings, 3, (200, 200)).astype(int) + np.iinfo(dtype).min
    expected = lanewise.load(contents)(levels.astype(dtype)[None])
    np.testing.assert_array_equal(lanewise.load(contents, preprocess=settings)(FRAME), expected)


def test_a_stated_range_within_a_step_of_the_scale_leaves_the_bytes(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(quantised_net(np.uint8, 1 / 128, 128))
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    expected = lanewise.load(path)(picture_of(FRAME, settings := Preprocess("rgb"), 3, (200, 200))[None])
    np.testing.assert_array_equal(lanewise.load(path, preprocess=settings)(FRAME), expected)


@pytest.mark.parametrize(
    ("kind", "shape", "dtype"),
    [("float16", "1,3,8,12", np.float16), ("int32", "8,12,3", np.int32), ("int64", "N,8,12,3", np.int64)],
)
def test_other_types_and_ranks(kind, shape, dtype):
    settings = Preprocess("bgr", mean=0, std=1)
    found = lanewise.load(identity(shape, kind), preprocess=settings)(FRAME)
    assert (found.dtype, found.ndim) == (dtype, shape.count(",") + 1)
    found = found[0].transpose(1, 2, 0) if kind == "float16" else found.reshape(8, 12, 3)
    np.testing.assert_array_equal(found, picture_of(FRAME, settings, 3, (12, 8)))


def test_a_float16_input_is_rounded_as_its_caller_would():
    graph = "(float16[1,3,8,12] x) => (float[1,3,8,12] y) { y = Cast <to = 1> (x) }"
    settings = Preprocess("bgr", **IMAGENET)
    expected = tensor_of(FRAME, settings, (12, 8)).astype(np.float16)
    np.testing.assert_array_equal(lanewise.load(parsed(graph), preprocess=settings)(FRAME), expected)


def test_other_inputs_stay_and_follow_the_frame():
    graph = "(float[1] gain, float[1,3,8,12] x) => (float[1,3,8,12] y) { y = Mul (x, gain) }"
    model = lanewise.load(parsed(graph), preprocess=(settings := Preprocess("rgb", mean=0, std=1)))
    assert [info.name for info in model.inputs] == ["x", "gain"]
    np.testing.assert_array_equal(model(FRAME, np.float32([2])), 2 * tensor_of(FRAME, settings, (12, 8)))


@pytest.mark.parametrize(
    ("shape", "options", "sizes"),
    [
        ("N,3,H,W", {"size": (12, 7)}, [(12, 7), (12, 7)]),
        ("batch_size,num_channels,height,width", {"size": 5}, [(5, 5), (5, 5)]),
        ("1,3,H,W", {"size": "frame"}, [(96, 54), (11, 50)]),
        ("1,3,H,W", {"size": "frame", "multiple": 32}, [(96, 64), (32, 64)]),
        ("1,3,27,W", {"size": "frame"}, [(48, 27), (6, 27)]),
        ("1,3,H,48", {"size": "frame"}, [(48, 27), (48, 218)]),
    ],
)
def test_open_sides(shape, options, sizes):
    settings = Preprocess("rgb", mean=1, std=2, **options)
    model = lanewise.load(identity(shape), preprocess=settings)
    for frame, size in zip((FRAME, FRAME[:50, :11]), sizes, strict=True):
        np.testing.assert_array_equal(model(frame), tensor_of(frame, settings, size))


def test_any_view_is_right_and_a_crop_is_not_copied():
    settings = Preprocess("rgb", mean=0, std=1)
    model, large = lanewise.load(identity(), preprocess=settings), np.tile(FRAME, (20, 20, 1))
    repeated, crop = np.broadcast_to(FRAME[:1], FRAME.shape), large[100:900, 7:1500]
    views = FRAME[::-1], FRAME[:, ::-1], FRAME[..., ::-1], FRAME[::2], FRAME[:, ::2], FRAME.transpose(1, 0, 2)
    for view in (*views, repeated, FRAME[3:4, 5:9], FRAME[2:9, 4:5], crop):
        np.testing.assert_array_equal(model(view), tensor_of(view.copy(), settings, (12, 8)))
    tracemalloc.start()
    model(crop)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < crop.nbytes / 20


def test_threads_with_frames_of_their_own():
    settings = Preprocess("nv12", mean=0, std=1, fit="letterbox")
    model, rng = lanewise.load(identity(), preprocess=settings), random.Random(0)
    frames = [random_frame(rng, "nv12", rng.randint(1, 300), rng.randint(1, 300)) for _ in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for frame, found in zip(frames, pool.map(model, frames), strict=True):
            np.testing.assert_array_equal(found, tensor_of(frame, settings, (12, 8)))


@pytest.mark.parametrize("range", ["limited", "full"])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"),
    [("bt601", 0.299, 0.114), ("bt709", 0.2126, 0.0722), ("bt2020", 0.2627, 0.0593)],
)
def test_each_matrix_undoes_the_standards_encoding(matrix, red, blue, range):
    colours = FRAME[:4, :6].astype(float)
    luma = colours @ (red, 1 - red - blue, blue)
    chroma = (colours[..., [2, 0]] - luma[..., None]) / (2 - 2 * blue, 2 - 2 * red)
    luma, chroma = (16 + luma * 219 / 255, chroma * 224 / 255) if range == "limited" else (luma, chroma)
    frame = np.rint([*luma.repeat(2, 0).repeat(2, 1), *(chroma + 128).reshape(4, 12)]).astype(np.uint8)
    settings = Preprocess("nv12", mean=0, std=1, matrix=matrix, range=range)
    found = lanewise.load(identity("1,8,12,3"), preprocess=settings)(frame)
    np.testing.assert_allclose(found[0], colours.repeat(2, 0).repeat(2, 1), 0, 2)


def test_ultralytics_metadata_states_it_all():
    model = identity("N,3,H,W", author="Ultralytics", task="detect", imgsz="[8, 12]", stride="32")
    stated = {"order": "rgb", "mean": 0, "std": 255, "size": (12, 8)}
    boxed = Preprocess("bgr", fit="letterbox", fill=114, align="centre", **stated)
    assert lanewise.load(model, preprocess=Preprocess("bgr")).preprocess == boxed
    own = lanewise.load(model, preprocess=Preprocess("bgr", fit="stretch", std=2)).preprocess
    assert own == Preprocess("bgr", fit="stretch", **stated | {"std": 2})
    assert lanewise.load(model, preprocess=Preprocess("bgr", size="frame"))(FRAME).shape == (1, 3, 64, 96)


def test_shapes_are_those_of_the_picture():
    model, settings = identity("N,C,H,W"), Preprocess("rgb", mean=0, std=1)
    assert lanewise.load(model, shapes={"x": (1, 1, 6, 7)}, preprocess=settings)(FRAME).shape == (1, 1, 6, 7)
    with pytest.raises(InputError, match="model's own input"):
        lanewise.load(model, shapes={"x": FRAME.shape}, preprocess=settings)


def test_a_config_is_read_anew_past_the_cache_and_travels_in_a_pickle(tmp_path):
    path = saved(tmp_path / "m.onnx", "g (float[1,3,8,12] x) => (float[1,3,8,12] y) { y = Identity (x) }")
    for std in (0.5, 0.25, 0.25):
        config = {"pretrained_cfg": {"mean": [0.2, 0.4, 0.6], "std": [std] * 3}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        model = lanewise.load(path, preprocess=Preprocess("bgr", order="bgr"))
        settings = Preprocess(
            "bgr", order="bgr", mean=(153, 102, 51), std=255 * std, fit="crop", size=(12, 8)
        )
        assert model.preprocess == settings
        np.testing.assert_array_equal(model(FRAME), tensor_of(FRAME, settings, (12, 8)))
    (tmp_path / "config.json").unlink()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(FRAME), model(FRAME))
    assert lanewise.load(path).inputs[0].dtype == np.float32


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"source": "yuv"}, "source must be one of"),
        ({"fit": "pad"}, "fit must be one of"),
        ({"std": 0}, "std cannot be zero"),
        ({"std": 1e-60}, "std cannot be zero"),
        ({"mean": float("nan")}, "finite"),
        ({"mean": "127"}, "finite"),
        ({"mean": (1, 2)}, r"one for each channel \(3\)"),
        ({"mean": None}, "does not state"),
        ({"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}, "by 255"),
        ({"std": (0.229, 0.224, 0.225)}, "by 255"),
        ({"fit": "letterbox", "fill": 256}, "0 to 255"),
        ({"fill": 0}, "letterbox"),
        ({"size": (8, 12)}, "does not fit"),
        ({"size": (0, 8)}, "whole pixels"),
        ({"size": "640x480"}, "size"),
        ({"multiple": 32}, "frame"),
        ({"matrix": "bt709"}, "nv12 and i420"),
        ({"antialias": "yes"}, "True or False"),
    ],
)
def test_bad_settings(fields, complaint):
    with pytest.raises(InputError, match=complaint):
        lanewise.load(identity(), preprocess=Preprocess(**{"source": "rgb", "mean": 0, "std": 1} | fields))


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (identity("1,3,H,W"), "leaves its size open"),
        (identity("1,5,8,8"), "one picture"),
        (identity("2,3,8,8"), "one picture"),
        (identity("1,8,8,3", "uint8"), "plain uint8 pixels"),
        (parsed("(float[1,3,8,8] a, float[1,3,8,8] b) => (y) { y = Add (a, b) }"), "one picture"),
    ],
)
def test_models_that_do_not_suit(model, complaint):
    with pytest.raises(InputError, match=complaint):
        lanewise.load(model, preprocess=Preprocess("rgb", mean=0, std=255))


def test_bad_frames():
    bgr, nv12 = (lanewise.load(identity(), preprocess=Preprocess(x, mean=0, std=1)) for x in ("bgr", "nv12"))
    bgr(FRAME)
    for model, arrays, complaint in [
        (bgr, [None], "uint8 array, not NoneType"),
        (bgr, [FRAME / 255], "uint8 array, not float64"),
        (bgr, [FRAME[None]], r"shape \(height, width, 3\)"),
        (bgr, [FRAME[..., :2]], r"shape \(height, width, 3\)"),
        (bgr, [FRAME[:0]], "sides of 1"),
        (bgr, [np.broadcast_to(FRAME[:1, :1], (1, 70_000, 3))], "sides of 1"),
        (bgr, [FRAME, np.array(1 << 30, np.int32)], "takes 1 arrays"),
        (nv12, [FRAME[:53, :, 0]], "even height"),
        (nv12, [FRAME[:, :95, 0]], "even height"),
    ]:
        with pytest.raises(InputError, match=complaint):
            model(*arrays)
    with pytest.raises(InputError, match="no input"):
        bgr.run({"x": FRAME, "\0row bytes": np.array(1 << 30, np.int32)})
    with pytest.raises(InputError, match=r"lanewise\.Preprocess, not dict"):
        lanewise.load(identity(), preprocess={"source": "bgr"})
