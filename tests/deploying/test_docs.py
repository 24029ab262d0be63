"""The page Deploying, followed to the letter."""

import re
import shutil

import numpy as np
import pytest

from lanewise.settings import usable_targets
from tests.deploying.environments import ROOT
from tests.support.availability import require, require_program
from tests.support.onnx_models import runtime_session
from tests.support.pages import follow


@pytest.mark.slow
def test_every_route_finds_the_text_that_onnx_runtime_does(shared, index, tmp_path):
    require("avx2" in usable_targets(), "needs a processor with AVX2")
    for program in ("cc", "aarch64-linux-gnu-gcc", "qemu-aarch64"):
        require_program(program)
    shutil.copy(shared / "models/onnx/ppocr_det.onnx", tmp_path / "text.onnx")
    shutil.copy(shared / "images/page.png", tmp_path)
    (tmp_path / "checkout").symlink_to(ROOT)
    shown = follow("deploying.md", tmp_path)
    page = np.fromfile(tmp_path / "page.bin", np.float32).reshape(1, 3, 192, 384)
    (expected,) = runtime_session(tmp_path / "text.onnx")({"x": page}).values()
    covered = (expected > 0.3).mean()
    assert covered > 0.1 and re.findall(r"text covers (\S+)", shown) == [f"{covered:.0%}"] * 3
    np.testing.assert_allclose(np.fromfile(tmp_path / "scores.bin", np.float32), expected.ravel(), atol=4e-4)
