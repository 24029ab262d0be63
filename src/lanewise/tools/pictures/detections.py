"""A detector's outputs as boxes in a picture. No file says that it is one, so the outputs must show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from lanewise.graph.node import Array
from lanewise.tools.pictures.preprocessing import PictureSize, Region

_LARGEST_FRACTION = 4  # boxes that are given as fractions of the input may reach well beyond its edges
_LONGEST_CAPTION = 40  # characters


class Scene(NamedTuple):
    """A picture, and what the model saw of it."""

    picture: Image.Image
    size: PictureSize  # of the model's input
    region: Region  # where that lies in the picture


@dataclass(frozen=True)
class Detection:
    index: int  # of the class
    label: str
    score: float
    box: Region

    @property
    def caption(self) -> str:
        return f"{self.label[:_LONGEST_CAPTION]} {self.score:.2f}"


@dataclass(frozen=True)
class Boxes:
    edges: Array  # left, top, right and bottom: in pixels of the model's input, or as fractions of it
    scores: Array
    classes: Array
    least_score: float  # that the format's own tools show
    are_fractions: bool

    def best(self, count: int | None, labels: Sequence[str], scene: Scene | None) -> list[Detection]:
        """With no `count`, all that score well. With no `scene`, in the model's own units."""
        edges = self._in_picture(scene) if scene else self.edges
        order = np.argsort(-self.scores, kind="stable")
        scores = self.scores[order]
        chosen = order[scores > 0][:count] if count else order[scores >= self.least_score]
        detections = []
        for row in chosen[np.isfinite(self.edges[chosen]).all(axis=1)]:
            index = int(self.classes[row])
            label = labels[index] if index < len(labels) else f"class {index}"
            detections.append(Detection(index, label, float(self.scores[row]), tuple(edges[row].tolist())))
        return detections

    def _in_picture(self, scene: Scene) -> Array:
        corners = self.edges.reshape(-1, 2, 2).astype(np.float64) / (1 if self.are_fractions else scene.size)
        start, end = np.reshape(scene.region, (2, 2))
        pixels = np.clip(start + corners * (end - start), 0, scene.picture.size)
        return np.sort(pixels, axis=1).reshape(-1, 4).round(1)


def find_boxes(outputs: Sequence[Array]) -> Boxes | None:
    """None unless these are the outputs of a detector, for one picture."""
    if any(output.dtype.kind != "f" for output in outputs):
        return None
    return _from_rows(outputs[0]) if len(outputs) == 1 else _from_ssd(outputs)


def _from_rows(output: Array) -> Boxes | None:
    """Ultralytics' rows of left, top, right, bottom, score and class. Its TFLite files give fractions."""
    if output.ndim != 3 or (output.shape[0], output.shape[2]) != (1, 6):
        return None
    edges, scores, classes = output[0, :, :4], output[0, :, 4], output[0, :, 5]
    if not (_are_scores(scores) and _are_counts(classes)):
        return None
    return Boxes(edges, scores, classes, 0.25, are_fractions=not (abs(edges) > _LARGEST_FRACTION).any())


def _from_ssd(outputs: Sequence[Array]) -> Boxes | None:
    """Boxes as top, left, bottom and right; classes; scores; and a count. Converters shuffle the four."""
    count, *pair, boxes = sorted(outputs, key=np.ndim)
    rows = boxes.shape[1] if boxes.ndim == 3 else -1
    if [x.shape for x in (count, *pair, boxes)] != [(1,), (1, rows), (1, rows), (1, rows, 4)]:
        return None
    for classes, scores in (pair, pair[::-1]):
        if _are_counts(count) and _are_counts(classes) and _are_scores(scores):
            found = 0, slice(int(count[0]))
            return Boxes(
                boxes[found][:, [1, 0, 3, 2]], scores[found], classes[found], 0.5, are_fractions=True
            )
    return None


def _are_scores(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _are_counts(values: Array) -> bool:
    return bool(((values >= 0) & (values < 1 << 24) & (values == np.floor(values))).all())
