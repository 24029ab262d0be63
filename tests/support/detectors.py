"""Detectors for tests, and their boxes as NumPy makes them.

Ultralytics is AGPL, so its models are exported afresh and never kept.
"""

import os
import subprocess
import sys

import numpy as np
import onnx

from tests.support.availability import SHARED, require, require_module
from tests.support.onnx_models import Net, filters, floats, ints, noise

# Beside a CPU torch, torchvision can be imported only with the tool's patches, so it has a folder of its own.
_FOLDER_SWITCH = "TORCHVISION_FOLDER"
_PROGRAM = """
import runpy, sys
sys.argv = sys.argv[1:]
tool = runpy.run_path(sys.argv[0])
tool["torch"].manual_seed(0)
with tool["torch"].no_grad():
    tool["yolo"]("yolo11n_nms_open", "yolo11n.yaml", nms=True, dynamic=True)
"""
_YOLO_PROGRAM = """
import ast, runpy, sys
exports, sys.argv = ast.literal_eval(sys.argv[3]), [*sys.argv[1:3], "crnn"]  # the tool must export something
tool = runpy.run_path(sys.argv[0])
with tool["torch"].no_grad():
    for name, (config, options) in exports.items():
        tool["torch"].manual_seed(0)
        tool["yolo"](name, config, **options)
"""


def _export(program, *arguments):
    require(SHARED.is_dir(), "needs the tools in ../shared")
    require_module("torch")
    require(os.environ.get(_FOLDER_SWITCH), f"needs {_FOLDER_SWITCH}, a folder with torchvision; see .ci/run")
    command = [sys.executable, "-c", program, SHARED / "tools/export_recent.py", *arguments]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": os.environ[_FOLDER_SWITCH]}, check=True)


def export_yolos(folder, exports):
    """Writes NAME.onnx and an input NAME.npz for each name, from a yaml file and the exporter's options."""
    _export(_YOLO_PROGRAM, folder, repr(exports))


def yolo11n_nms(tmp_path_factory, is_open=False):
    """Its path. With the suffix .npz, that is an input made from a photo. The open one takes any size."""
    folder = tmp_path_factory.getbasetemp() / "detectors"
    if not (folder / "yolo11n_nms_open.npz").exists():
        _export(_PROGRAM, folder, "yolo11n_nms")
    return folder / ("yolo11n_nms_open.onnx" if is_open else "yolo11n_nms.onnx")


def with_metadata(model, **notes):
    onnx.helper.set_model_props(model, {key: str(note) for key, note in notes.items()})
    return model


def fed_detector(*shapes, size=(64, 96), dtype=np.float32, **notes):
    """Its input x0 is a picture that it ignores. Each other one is a vector that becomes an output."""
    net = Net()
    net.input(noise(1, 3, *size))
    vectors = [net.input(np.zeros(np.prod(shape), dtype)) for shape in shapes]
    outputs = [net.Reshape(vector, ints(*shape)) for vector, shape in zip(vectors, shapes, strict=True)]
    return with_metadata(net.model(*outputs), **notes)


def cells_of(size, stride):
    """Two rows: the column and the row of each."""
    return np.indices([-(-side // stride) for side in size], np.float32)[::-1].reshape(2, -1)


def small_yolo(head, size=(64, 96), classes=3, strides=(8, 16, 32), *, fractions=False, shape=None):
    """A net with one convolution for a backbone, and its output, which has the channels along axis 1.

    Each head decodes as its authors' does. `shape` is the one that the input is declared to have.
    """
    net, levels = Net(), []
    image = net.input(noise(1, 3, *size), shape)
    unit = floats(*size[::-1])[:, None] if fractions else np.float32(1)
    for stride in strides:
        cells, step = cells_of(size, stride), np.float32(stride) / unit
        window = {"strides": [stride] * 2, "auto_pad": "SAME_UPPER"}
        features = net.Tanh(net.Conv(image, filters(8, 3, stride, stride), **window))

        def predicted(channels, seed=0, features=features, stride=stride):
            weights = 2 * filters(channels, 8, 1, 1, seed=stride + seed)
            return net.Conv(features, weights, noise(channels, seed=seed) - 1)

        def flat(x):
            return net.Reshape(x, ints(0, 0, -1))

        if head == "yolov8":
            bins = net.Softmax(net.Reshape(predicted(64), ints(1, 4, 16, -1)), axis=2)
            weights = np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1) / 4
            distances = net.Reshape(net.Conv(net.Transpose(bins, perm=[0, 2, 1, 3]), weights), ints(1, 4, -1))
            before, after = net.Split(distances, axis=1, outputs=2)
            centres = net.Add(cells + 0.5, net.Mul(net.Sub(after, before), np.float32(0.5)))
            parts = net.Mul(centres, step), net.Mul(net.Add(before, after), step)
            levels.append(net.Concat(*parts, flat(net.Sigmoid(predicted(classes))), axis=1))
        elif head == "yolov5":
            for anchor in range(3):
                shares = flat(net.Sigmoid(predicted(5 + classes, anchor)))
                shift, sides, scores = net.Split(shares, ints(2, 2, 1 + classes), axis=1, outputs=3)
                centres = net.Mul(net.Add(net.Mul(shift, np.float32(2)), cells - 0.5), step)
                sides = net.Mul(net.Mul(sides, sides), 4 * step * floats([1 + anchor], [3 - anchor / 2]))
                levels.append(net.Concat(centres, sides, scores, axis=1))
        else:
            offsets = flat(predicted(4))
            if head == "yolox-decoded":
                shift, sides = net.Split(offsets, axis=1, outputs=2)
                offsets = net.Concat(
                    net.Mul(net.Add(shift, cells), step), net.Mul(net.Exp(sides), step), axis=1
                )
            scores = [flat(net.Sigmoid(predicted(channels, seed=2))) for channels in (1, classes)]
            levels.append(net.Concat(offsets, *scores, axis=1))
    return net, net.Concat(*levels, axis=2)


def as_exported(head, *arguments, **options):
    """`small_yolo` as a model, with its output the way round that is usual for the head."""
    net, output = small_yolo(head, *arguments, **options)
    return net.model(output if head == "yolov8" else net.Transpose(output, perm=[0, 2, 1]))


def decoded(head, rows, size, strides=(8, 16, 32)):
    """Rows of edges, score and class, from a raw head's row for each anchor."""
    centres, sides, scores = rows[:, :2], rows[:, 2:4], rows[:, 4:]
    if head != "yolov8":
        scores = scores[:, 1:]
    if head == "yolox":
        grids = [cells_of(size, stride).T for stride in strides]
        steps = np.repeat(floats(*strides), list(map(len, grids)))[:, None]
        centres, sides = (centres + np.concatenate(grids)) * steps, np.exp(sides) * steps
    best = scores.max(axis=1) * (1 if head == "yolov8" else rows[:, 4])
    return np.column_stack([centres - sides / 2, centres + sides / 2, best, scores.argmax(axis=1)]).astype(
        "f"
    )


def expected_boxes(rows, score, overlap=1, limit=300, across_classes=False):
    """Those of the `rows` that greedy suppression keeps."""
    rows = rows[np.isfinite(rows).all(axis=1) & (rows[:, 4] >= np.float32(score)) & (rows[:, 4] > 0)]
    kept = np.zeros((0, 6), np.float32)
    for row in rows[np.argsort(-rows[:, 4], kind="stable")]:
        row[:4] = np.sort(row[:4].reshape(2, 2), axis=0).ravel()
        rivals = kept if across_classes else kept[kept[:, 5] == row[5]]
        shared = (np.minimum(rivals[:, 2:4], row[2:4]) - np.maximum(rivals[:, :2], row[:2])).clip(0).prod(1)
        union = (rivals[:, 2:4] - rivals[:, :2]).prod(1) + (row[2:4] - row[:2]).prod() - shared
        with np.errstate(invalid="ignore"):
            if len(kept) < limit and not (shared / union > np.float32(overlap)).any():
                kept = np.vstack([kept, row])
    return kept
