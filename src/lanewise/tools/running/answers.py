"""What `run` reports and saves of one call's outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.importers.ends.results import is_vector
from lanewise.importers.labels import LabelError, fit_labels, label_of, without_background
from lanewise.program.interface import TensorInfo
from lanewise.tools.files.arrays import as_npy, as_npz
from lanewise.tools.pictures.detections import detections
from lanewise.tools.pictures.reading import Picture
from lanewise.tools.pictures.rendering import as_png, render, with_boxes

Answer = dict[str, Any]  # one entry of the JSON document
_MOST_LISTED = 4096  # values of one output
_USUAL_TOP = 5


class SampleResult(NamedTuple):
    answer: Answer
    file: bytes | None = None  # to be saved for the sample


class Scene(NamedTuple):
    """The picture that the model was given."""

    picture: Picture
    read_whole: Callable[[], Image.Image]


class ChoiceError(InputError):
    """One output has to be chosen, whatever the input."""


def choice_error(outputs: Sequence[TensorInfo]) -> ChoiceError:
    return ChoiceError(f"choose an output with --select, from {', '.join(info.name for info in outputs)}")


@dataclass(frozen=True)
class Reporter:
    outputs: Sequence[TensorInfo]  # those that labels, .npy and .png files are about
    labels: Sequence[str] | None
    own_labels: Sequence[str]  # from the model file, for its boxes
    top: int | None
    bgr: bool
    suffix: str | None  # of the file to save for each sample

    @property
    def ranks_classes(self) -> bool:
        """Unless there are boxes."""
        shape = self.outputs[0].shape if len(self.outputs) == 1 else None
        return self.labels is not None or bool(self.top and is_vector(shape))

    def result(self, outputs: Mapping[str, Array], rows: Array | None, scene: Scene | None) -> SampleResult:
        """The `rows` are those of `Boxes`."""
        answer: Answer = {"outputs": {name: _summary(array) for name, array in outputs.items()}}
        found = None
        if rows is not None:
            labels = self.own_labels if self.labels is None else without_background(self.labels)
            found = detections(rows[: self.top], labels, scene.picture if scene else None)
            answer["boxes"] = list(map(asdict, found))
        elif self.ranks_classes:
            answer["top"] = self._top_classes(self._real(outputs))
        if self.suffix is None:
            return SampleResult(answer)
        if self.suffix == ".npz":
            return SampleResult(answer, as_npz(outputs))
        if self.suffix == ".npy":
            return SampleResult(answer, as_npy(outputs[self._only_output().name]))
        if found is not None and scene:
            return SampleResult(answer, as_png(with_boxes(scene.read_whole(), found)))
        picture, answer["rendering"] = render(self._real(outputs), self.bgr)
        return SampleResult(answer, as_png(picture))

    def _only_output(self) -> TensorInfo:
        if len(self.outputs) > 1:
            raise choice_error(self.outputs)
        return self.outputs[0]

    def _real(self, outputs: Mapping[str, Array]) -> Array:
        array = outputs[(info := self._only_output()).name]
        return (array.astype(np.float32) - (info.zero_point or 0)) * info.scale if info.scale else array

    def _top_classes(self, output: Array) -> list[dict[str, Any]]:
        if output.squeeze().ndim > 1:
            option, name = "--top" if self.labels is None else "--labels", self._only_output().name
            raise LabelError(f"{option} needs one score a class, but {name!r} is {output.shape}")
        scores = output.ravel().astype(np.float64)
        labels = () if self.labels is None else fit_labels(self.labels, len(scores))
        best = np.argsort(-scores, kind="stable")[: self.top or _USUAL_TOP].tolist()
        return [{"index": i, "label": label_of(i, labels), "score": float(scores[i])} for i in best]


def _summary(array: Array) -> dict[str, Any]:
    summary: dict[str, Any] = {"shape": list(array.shape), "dtype": str(array.dtype)}
    if array.size and array.dtype.kind in "biuf":
        summary |= {"min": array.min().item(), "max": array.max().item(), "argmax": int(array.argmax())}
    return summary | ({"values": array.tolist()} if array.size <= _MOST_LISTED else {})
