"""From a frame to the answer in each engine, as a user who cares for speed would write it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np

from benchmarks.frame_recipes import FILL, HEIGHT, OVERLAP, WIDTH, Recipe
from lanewise.tools.comparing.engines import Arrays, EngineAdapter, Inference, Job, openvino_inference

_YOLOX_STRIDES = (8, 16, 32)
Loader = Callable[[object, Job], Inference]


def from_frames(engine: EngineAdapter, recipe: Recipe) -> EngineAdapter:
    """The engine, for a job whose only feed is the frame."""
    own = {"lanewise": _lanewise, "openvino": _openvino}
    load = own.get(engine.module) or partial(_behind_opencv, engine.load)
    return replace(engine, load=partial(load, recipe))


def with_ends(lanewise, recipe: Recipe, path: Path, threads: int, source: str = "bgr", **options):
    preprocess = lanewise.Preprocess(
        source,
        order=recipe.order,
        mean=recipe.mean,
        std=recipe.std,
        fit=recipe.fit,
        fill=FILL if recipe.fit == "letterbox" else None,
        align=recipe.align,
        **options,
    )
    boxes = lanewise.Boxes(score=recipe.score, overlap=OVERLAP, head=recipe.head) if recipe.head else None
    return lanewise.load(path, threads=threads, preprocess=preprocess, postprocess=boxes)


def _lanewise(recipe: Recipe, lanewise, job: Job) -> Inference:
    model = with_ends(lanewise, recipe, job.path, job.threads)
    return lambda: list(model.run(job.feeds).values())


class Preparer:
    """Fills one tensor again and again, so a letterbox's bars are written once.

    Scaling each plane in place is quicker than `cv2.dnn.blobFromImage`, or than NumPy on a transposed image.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        width, height = recipe.size
        mean, std = np.broadcast_to(recipe.mean or 0, 3), np.broadcast_to(recipe.std or 1, 3)
        image = np.full((height, width, 3), (FILL - mean) / std, np.float32 if recipe.std else np.uint8)
        self.tensor = (image.transpose(2, 0, 1) if recipe.channels_first else image)[None].copy()
        self._means, self._scales = np.float32(mean), np.float32(1 / std)
        self._columns, self._resized = recipe.columns, recipe.resized
        inside = self.tensor[0, :, recipe.rows] if recipe.channels_first else self.tensor[:, recipe.rows]
        self._parts = list(inside)  # three planes, or one image whose channels must share a mean and std

    def __call__(self, frame: np.ndarray) -> None:
        image = cv2.resize(frame[:, self._columns], self._resized)
        swaps = self._recipe.order == "rgb"
        if self._recipe.channels_first:
            parts = cv2.split(image)[:: -1 if swaps else 1]
        else:
            parts = [cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if swaps else image]
        for part, pixels, mean, scale in zip(self._parts, parts, self._means, self._scales, strict=False):
            np.copyto(part, pixels)
            if mean:
                part -= mean
            if scale != 1:
                part *= scale


def _behind_opencv(load: Loader, recipe: Recipe, engine, job: Job) -> Inference:
    cv2.setNumThreads(job.threads)
    prepare, finish = Preparer(recipe), finisher(recipe)
    ((name, frame),) = job.feeds.items()
    network = load(engine, replace(job, feeds={name: prepare.tensor}))

    def call() -> Arrays:
        prepare(frame)
        return finish(network())

    return call


def _openvino(recipe: Recipe, openvino, job: Job) -> Inference:
    """Resizing comes first, on bytes: converting the whole frame would take longer than some networks."""
    cv2.setNumThreads(job.threads)
    names = import_module("openvino.preprocess")
    core, layout = openvino.Core(), openvino.Layout("NCHW" if recipe.channels_first else "NHWC")
    processor = names.PrePostProcessor(core.read_model(job.path))
    tensor, steps = processor.input().tensor(), processor.input().preprocess()
    tensor.set_element_type(openvino.Type.u8).set_shape([1, HEIGHT, WIDTH, 3])
    tensor.set_layout(openvino.Layout("NHWC")).set_color_format(names.ColorFormat.BGR)
    processor.input().model().set_layout(layout)
    if recipe.fit == "crop":
        steps.crop([0, 0, recipe.columns.start, 0], [1, HEIGHT, recipe.columns.stop, 3])
    steps.resize(names.ResizeAlgorithm.RESIZE_LINEAR, *recipe.resized[::-1])
    if recipe.std:
        steps.convert_element_type(openvino.Type.f32)
    steps.convert_layout(layout)
    if recipe.fit == "letterbox":
        before, after, axis = [0] * 4, [0] * 4, layout.get_index_by_name("H")
        before[axis], after[axis] = recipe.rows.start, recipe.size[1] - recipe.rows.stop
        steps.pad(before, after, float(FILL), names.PaddingMode.CONSTANT)
    if recipe.order == "rgb":
        steps.convert_color(names.ColorFormat.RGB)
    if recipe.mean not in (None, (0,)):
        steps.mean(np.broadcast_to(recipe.mean, 3).tolist())
    if recipe.std not in (None, (1,)):
        steps.scale(np.broadcast_to(recipe.std, 3).tolist())
    batch = replace(job, feeds={name: frame[None] for name, frame in job.feeds.items()})
    network, finish = openvino_inference(core, processor.build(), batch), finisher(recipe)
    return lambda: finish(network())


def finisher(recipe: Recipe) -> Callable[[Arrays], Arrays]:
    """From the network's outputs to the answer. Rows are filtered by score before any other work on them."""
    if recipe.head == "yolox":
        return partial(_yolox_boxes, recipe, _yolox_cells(*recipe.size))
    return partial({"yolov8": _yolov8_boxes, "ssd": _ssd_boxes}[recipe.head], recipe) if recipe.head else list


def _yolox_cells(width: int, height: int) -> np.ndarray:
    """The column, the row and the stride of each."""
    cells = [(x, y, s) for s in _YOLOX_STRIDES for y in range(height // s) for x in range(width // s)]
    return np.array(cells, np.float32)


def _yolox_boxes(recipe: Recipe, cells: np.ndarray, outputs: Arrays) -> Arrays:
    objects = np.flatnonzero(outputs[0][0, :, 4] > recipe.score)  # a class's score can only lower this one
    rows, cells = outputs[0][0, objects], cells[objects]
    centres, sizes = (rows[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(rows[:, 2:4]) * cells[:, 2:]
    return _suppressed(recipe, centres, sizes, rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1))


def _yolov8_boxes(recipe: Recipe, outputs: Arrays) -> Arrays:
    scores = outputs[0][0, 4:].max(0)
    objects = np.flatnonzero(scores > recipe.score)
    rows = outputs[0][0].T[objects]
    return _suppressed(recipe, rows[:, :2], rows[:, 2:4], scores[objects], rows[:, 4:].argmax(1))


def _suppressed(
    recipe: Recipe, centres: np.ndarray, sizes: np.ndarray, scores: np.ndarray, classes: np.ndarray
) -> Arrays:
    """Takes boxes in a letterbox, and gives the best of them in the frame."""
    boxes = np.hstack([centres - sizes / 2, sizes])
    kept = list(cv2.dnn.NMSBoxesBatched(boxes, scores, classes, recipe.score, OVERLAP))
    corners = boxes[kept].reshape(-1, 2, 2).cumsum(1) - (0, recipe.rows.start)
    return _rows(corners * (WIDTH / recipe.size[0]), scores[kept], classes[kept])


def _ssd_boxes(recipe: Recipe, outputs: Arrays) -> Arrays:
    """The file has its own suppression. Its boxes are fractions, with y first."""
    boxes, classes, scores = (output[0, : int(outputs[3][0])] for output in outputs[:3])
    kept = scores >= recipe.score
    corners = boxes[kept].reshape(-1, 2, 2)[..., ::-1] * (WIDTH, HEIGHT)
    return _rows(corners, scores[kept], classes[kept])


def _rows(corners: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> Arrays:
    return [np.column_stack([corners.clip(0, (WIDTH, HEIGHT)).reshape(-1, 4), scores, classes])]
