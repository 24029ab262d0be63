import numpy as np
import pytest

from lanewise.errors import InputError
from lanewise.tools.pictures.rendering import render

LEVELS = np.linspace(0, 255, 42).round().reshape(6, 7)
COLOUR = np.dstack([LEVELS, LEVELS[::-1], 255 - LEVELS])
CLASSES = np.arange(42).reshape(6, 7) % 5


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (LEVELS[None, None] / 255, LEVELS),
        (LEVELS[None, ..., None] / 255, LEVELS),
        (LEVELS[None] / 10 - 7, LEVELS),
        (COLOUR.transpose(2, 0, 1)[None] / 127.5 - 1, COLOUR),
        (COLOUR[None], COLOUR),
        (np.stack([255 - LEVELS, LEVELS])[None], 255 * (LEVELS > 127)),
        (np.eye(5)[CLASSES][None], CLASSES),
        (CLASSES[None], CLASSES),
    ],
)
def test_masks_pictures_and_classes(output, expected):
    assert np.array_equal(render(output, bgr=False)[0], expected)


def test_blue_first():
    assert np.array_equal(render(COLOUR[None], bgr=True)[0], COLOUR[..., ::-1])


@pytest.mark.parametrize("shape", [(1, 1000), (1, 1000, 1, 1), (2, 3, 8, 8), (5,)])
def test_scores_are_not_a_picture(shape):
    with pytest.raises(InputError, match="not one mask or picture"):
        render(np.zeros(shape), bgr=False)
