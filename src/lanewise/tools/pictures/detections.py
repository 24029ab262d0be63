"""The rows of `Boxes`, with the names of their classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph.node import Array
from lanewise.importers.labels import label_of
from lanewise.tools.pictures.reading import Picture

_LONGEST_CAPTION = 40  # characters


@dataclass(frozen=True)
class Detection:
    index: int  # of the class
    label: str
    score: float
    box: tuple[float, float, float, float]  # left, top, right, bottom

    @property
    def caption(self) -> str:
        return f"{self.label[:_LONGEST_CAPTION]} {self.score:.2f}"


def detections(rows: Array, labels: Sequence[str], picture: Picture | None) -> list[Detection]:
    """In the whole picture, to a tenth of a pixel. With no `picture`, as they are."""
    edges = picture.in_whole(rows[:, :4].astype(np.float64)).round(1) if picture else rows[:, :4]
    return [
        Detection(int(index), label_of(int(index), labels), score, tuple(box))
        for box, (score, index) in zip(edges.tolist(), rows[:, 4:].tolist(), strict=True)
    ]
