"""Frames and boxes: compiled into a file, and put around one that has none."""

import pickle
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import lanewise
from lanewise import Boxes, Preprocess
from lanewise.api.wrapping import load_compiled_with_ends
from lanewise.program.ends import ROW_BYTES, Ends
from tests.api.compiled.models import bits, compiled, convolution, detector, summing_frames
from tests.support.frames import SOURCES, random_frame, random_settings

NV12 = Preprocess("nv12", mean=127.5, std=64, fit="letterbox", fill=114)
RGB = Preprocess("rgb", mean=0, std=255)
SIDES = (2, 2), (64, 96), (38, 250), (360, 202), (2, 16384)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    return compiled(detector(), folder, threads=2, preprocess=NV12, postprocess=Boxes(0.3))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_detector_gives_the_boxes_of_load(both, threads):
    loaded = lanewise.load(detector(), preprocess=NV12, postprocess=Boxes(0.3))
    model, rng = pickle.loads(pickle.dumps(lanewise.load_compiled(both, threads))), random.Random(threads)
    assert (model.preprocess, model.postprocess) == (loaded.preprocess, loaded.postprocess)
    assert model.inputs == loaded.inputs and model.postprocess.head == "yolox"
    for sides in SIDES:
        feeds = {"x0": random_frame(rng, "nv12", *sides, at_end=threads == 1)}
        assert bits(found := model.run(feeds)) == bits(loaded.run(feeds)) and len(found["boxes"])


def test_frames_are_checked_and_never_copied(both):
    model, wide = lanewise.load_compiled(both, 1), np.zeros((1620, 2048), np.uint8)
    for feeds, message in (
        ({"x0": wide[:1619]}, "even height and width"),
        ({"x0": np.zeros((3, 16386), np.uint8)}, "compiled for 3:24576:3,2:16384:2"),
        ({"x0": wide, ROW_BYTES: np.int32(1 << 30)}, "has no input"),
    ):
        with pytest.raises(lanewise.InputError, match=message):
            model.run(feeds)
    model(crop := wide[:, :1920])
    tracemalloc.start()
    model(crop)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < crop.size // 10


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_one_plan_serves_every_frame(tmp_path, source):
    rng, net = random.Random(source), convolution(3, "1,{},24,40")
    settings = random_settings(rng, 3, source=source, mean=9, std=70, antialias=rng.random() < 0.5)
    model = lanewise.load_compiled(compiled(net, tmp_path, preprocess=settings))
    assert len(model._loaded()._calls._shared._templates) == 1
    loaded = lanewise.load(net, preprocess=settings)
    for sides in (1, 1), (37, 251), (16384, 3), (3, 16384):
        feeds = {"x": random_frame(rng, source, *sides)}
        assert bits(model.run(feeds)) == bits(loaded.run(feeds))


@pytest.mark.slow
def test_a_size_that_follows_the_frame_needs_its_range(tmp_path):
    net, settings = detector((1, 3, "h", "w")), replace(RGB, size="frame", multiple=32)
    with pytest.raises(lanewise.InputError, match="choose one, or a range of them"):
        compiled(net, tmp_path, preprocess=settings)
    ends, shapes = {"preprocess": settings, "postprocess": Boxes()}, {"x0": (range(50, 130), 100, 3)}
    model, loaded = (
        lanewise.load_compiled(compiled(net, tmp_path, shapes=shapes, **ends)),
        lanewise.load(net, **ends),
    )
    for height in (50, 81, 129):
        feeds = {"x0": random_frame(random.Random(height), "rgb", height, 100)}
        assert bits(model.run(feeds)) == bits(loaded.run(feeds))


@pytest.mark.parametrize(
    ("settings", "shape", "kept"),
    [
        (NV12, (1620, 1920), (range(1620, 1621), range(1920, 1921))),
        (NV12, (range(100), range(5, 30, 5)), (range(3, 100, 3), range(10, 21, 10))),
        (RGB, (range(9), 7, 3), (range(1, 9), range(7, 8), range(3, 4))),
    ],
)
def test_shapes_narrow_the_frame(tmp_path, settings, shape, kept):
    file = compiled(convolution(3, "1,{},4,4"), tmp_path, preprocess=settings, shapes={"x": shape})
    assert lanewise.load_compiled(file).interface.ranges["x"] == kept


@pytest.mark.parametrize(
    ("settings", "shapes", "message"),
    [
        (NV12, {"x": (1081, 1920)}, r"shape \(height \* 3 / 2, width\), with even sides"),
        (NV12, {"x": (1620, 1920, 3)}, "must have shape"),
        (RGB, {"x": (1, 3, 4, 4)}, "must have shape"),
        (RGB, {"x": (4, range(1, 70000), 3)}, "sides of up to 65536"),
        (RGB, {ROW_BYTES: ()}, "it takes 'x'$"),
        ("rgb", None, "must be a lanewise.Preprocess"),
    ],
)
def test_a_shape_that_no_frame_has_is_refused(tmp_path, settings, shapes, message):
    with pytest.raises(lanewise.InputError, match=message):
        compiled(convolution(3, "1,{},4,4"), tmp_path, preprocess=settings, shapes=shapes)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_frame_goes_with_other_inputs_and_state(tmp_path, is_wrapped):
    settings, frame = replace(RGB, std=1), random_frame(random.Random(0), "rgb", 4, 6)
    if is_wrapped:
        model = load_compiled_with_ends(str(compiled(summing_frames(), tmp_path)), 1, None, Ends(settings))
    else:
        model = lanewise.load_compiled(compiled(summing_frames(), tmp_path, preprocess=settings))
    stream = model.stream()
    for factor, total in ((2, 2), (3, 5), (1, 6)):
        np.testing.assert_array_equal(stream(frame, np.float32([factor]))[0], frame * np.float32(total))


def test_ends_around_a_plain_file_know_the_head_that_its_graph_proved(tmp_path):
    path = compiled(detector(), tmp_path)
    model = load_compiled_with_ends(str(path), 1, "reset", Ends(NV12, Boxes()))
    loaded, frame = (
        lanewise.load(detector(), preprocess=NV12, postprocess=Boxes()),
        random_frame(random.Random(0), "nv12", 90, 70),
    )
    assert model.postprocess == loaded.postprocess
    np.testing.assert_allclose(model(frame), loaded(frame), atol=1e-3, strict=True)


def test_a_file_that_has_ends_is_given_no_others(both):
    with pytest.raises(lanewise.InputError, match="compiled for frames or boxes"):
        load_compiled_with_ends(str(both), 1, "reset", Ends(RGB))
