"""The page Quantising, followed to the letter."""

import re
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.availability import require_module
from tests.support.pages import follow
from tests.test_libraries import copy_text_model

# Each quantised file, an operator that it must have, and the most per cent that its median output may move.
EXPECTED = {
    "net_int8.onnx": ("QuantizeLinear", 10),
    "text_int8.onnx": ("MatMulInteger", 25),
    "text_int4.onnx": ("MatMulNBits", 25),
}


def save_picture(photo, box, path):
    """As YuNet takes it."""
    with Image.open(photo) as image:
        pixels = np.asarray(image.convert("RGB").crop(box).resize((320, 320)), np.float32)
    np.savez(path, input=pixels[np.newaxis, :, :, ::-1].transpose(0, 3, 1, 2))


@pytest.mark.slow
def test_every_recipe_stays_near_the_float_model(shared, tmp_path):
    require_module("onnx_ir")
    shutil.copy(shared / "models/onnx/yunet_n_320.onnx", tmp_path / "net.onnx")
    (tmp_path / "samples").mkdir()
    for name in ("astronaut", "cat", "coffee"):
        for side in (200, 300):
            save_picture(
                shared / f"images/{name}.png", (100, 0, 100 + side, side), tmp_path / f"samples/{name}{side}"
            )
    save_picture(shared / "images/astronaut.png", (0, 0, 400, 400), tmp_path / "picture")
    copy_text_model(tmp_path / "text")
    shutil.move(tmp_path / "text/onnx/model.onnx", tmp_path / "text.onnx")
    tokens = np.int64([[101, 1037, 4937, 25126, 2006, 1996, 10682, 1012, 102]])  # A cat sleeps on the sofa.
    np.savez(tmp_path / "tokens", input_ids=tokens, attention_mask=tokens * 0 + 1, token_type_ids=tokens * 0)

    shown = follow("quantising.md", tmp_path)  # a mismatch in `verify` fails it
    for file, (operator, most) in EXPECTED.items():
        assert operator in {node.op_type for node in onnx.load(tmp_path / file).graph.node}
        distances = list(map(float, re.findall(rf"{file}: \S+ is (\S+)%", shown)))
        assert 0 < np.median(distances) < most, shown
