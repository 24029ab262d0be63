"""Hashes of what the compiler makes of real models on every target: `python -m tests.pins` rewrites pins.txt.

A refactor leaves that file alone. The diff of any other commit shows which of these it changed:

    steps   each step's kernels, shape and number of tasks, and the memory that the plan needs
    table   the words of the plan
    code    the LLVM IR of its kernels
"""

import hashlib
from functools import cache
from pathlib import Path

from lanewise.compiler.pipeline import plan_by_images
from lanewise.importers import read_model
from lanewise.shapes.sizes import specialise
from lanewise.targets import TARGETS
from tests.support.availability import SHARED
from tests.support.graphs import traced

PINS = Path(__file__).with_suffix(".txt")
MODELS = {  # with a shape for those whose file leaves the size open
    "onnx/ppocr_det.onnx": (1, 3, 352, 480),
    "onnx/ppocr_rec.onnx": (2, 3, 48, 320),
    "onnx/shufflenet_v2_int8.onnx": None,
    "onnx/yolox_nano.onnx": None,
    "onnx/yunet_n_320.onnx": None,
    "tflite/derived_deeplabv3_s2b.tflite": None,
    "tflite/mobilenet_v2_int8.tflite": None,
    "tflite/mp_selfie.tflite": None,
    "tflite/resnet8_f32.tflite": None,
    "tflite/slimnet_portrait.tflite": None,
}


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


@cache
def code_digest(kernel, target):
    return digest(kernel.ir(target, "kernel"))


def pins_of(file):
    (info,) = read_model(path := SHARED / "models" / file, "error").interface.inputs
    shape = MODELS[file] or [extent if isinstance(extent, int) else 1 for extent in info.shape]
    (graph,) = traced(path, shape)
    for name, target in TARGETS.items():
        plans = [plan_by_images(graph, target, threads) for threads in (1, 2)]
        steps = [(step.label, step.shape, step.tasks) for plan in plans for step in plan.steps]
        memory = [(plan.arena_bytes, plan.scratch_bytes) for plan in plans]
        tables = [list(specialise(plan.words)) for plan in plans]
        code = sorted({code_digest(kernel, target) for plan in plans for kernel in plan.kernels})
        hashes = f"steps {digest((steps, memory))}  table {digest(tables)}  code {digest(code)}"
        yield f"{Path(file).stem:22} {name:11} {hashes}\n"


if __name__ == "__main__":
    PINS.write_text("".join(line for file in MODELS for line in pins_of(file)))
