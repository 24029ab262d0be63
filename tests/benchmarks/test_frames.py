import numpy as np
import pytest

from benchmarks.frame_recipes import HEIGHT, RECIPES, WIDTH
from benchmarks.suite import SUITES
from tests.support.availability import require_module

BOXES = np.array([[100, 100, 300, 400, 0.9, 0], [900, 500, 1000, 560, 0.4, 7]])


@pytest.fixture
def cv2():
    return require_module("cv2")


@pytest.fixture
def pipelines(cv2):
    return require_module("benchmarks.frame_pipelines")


@pytest.fixture
def judge(cv2):
    return require_module("benchmarks.frames").judge


@pytest.mark.parametrize("model", SUITES["frames"])
def test_the_peers_tensor_is_that_of_opencvs_own_preprocessing(cv2, pipelines, model):
    recipe, rng = RECIPES[model], np.random.default_rng(0)
    prepare = pipelines.Preparer(recipe)
    for frame in rng.integers(256, size=(2, HEIGHT, WIDTH, 3), dtype=np.uint8):
        prepare(frame)
    image = frame[:, 420:1500] if recipe.fit == "crop" else frame
    if recipe.fit == "letterbox":
        side = recipe.size[0]
        bars = side * 7 // 16
        top = bars // 2 if recipe.align == "centre" else 0
        image = np.pad(
            cv2.resize(image, (side, side - bars)), [(top, bars - top), (0, 0), (0, 0)], constant_values=114
        )
    blob = cv2.dnn.blobFromImage(image, size=recipe.size, swapRB=recipe.order == "rgb")
    expected = (blob.transpose(0, 2, 3, 1) - (recipe.mean or 0)) / (recipe.std or 1)
    found = prepare.tensor.transpose(0, 2, 3, 1) if recipe.channels_first else prepare.tensor
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_peers_suppress_within_a_class_and_take_boxes_out_of_the_letterbox(pipelines):
    finish, output = pipelines.finisher(RECIPES["yolov8n@1080p"]), np.zeros((1, 84, 8400), np.float32)
    assert finish([output])[0].shape == (0, 6)
    for cell, (x, score, index) in enumerate([(100, 0.5, 3), (102, 0.75, 3), (10, 0.25, 5), (100, 0.375, 6)]):
        output[0, [0, 1, 2, 3, 4 + index], cell] = x, 240, 40, 20, score
    expected = [[246, 270, 366, 330, 0.75, 3], [240, 270, 360, 330, 0.375, 6], [0, 270, 90, 330, 0.25, 5]]
    np.testing.assert_allclose(finish([output])[0], expected)


@pytest.mark.parametrize(
    ("found", "is_right"),
    [
        (BOXES[::-1], True),
        (np.add(BOXES, [1, 0, 0, 0, 0, 0]), True),
        (np.add(BOXES, [6, 0, 6, 0, 0, 0]), False),
        (BOXES * [1, 1, 1, 1, 0.9, 1], False),
        (np.add(BOXES, [0, 0, 0, 0, 0, 1]), False),
        (BOXES[:1], False),
        (BOXES[:0], False),
        (np.vstack([BOXES, [0, 0, 9, 9, 0.3, 0]]), False),
        (BOXES * np.nan, False),
        (BOXES[None], False),
    ],
)
def test_boxes_may_differ_only_as_much_as_a_step_in_the_pixels_moves_them(judge, found, is_right):
    disturbed = np.add(BOXES, [0, 0, 1, 0, 0, 0])
    assert judge([[found]], [[BOXES]], [[disturbed]], are_boxes=True)["right"] == is_right


def test_frames_without_boxes_prove_nothing(judge):
    nothing = [[BOXES[:0]]]
    assert not judge(nothing, nothing, nothing, are_boxes=True)["right"]


def test_tensors_are_judged_on_every_frame(judge):
    expected = np.random.default_rng(0).random((8, 1, 10))
    late_fault = expected.copy()
    late_fault[-1] *= 0.9
    assert judge(expected * 1.001, expected, expected * 1.002, are_boxes=False)["right"]
    assert not judge(late_fault, expected, expected * 1.002, are_boxes=False)["right"]
