"""What `run` reports and saves of one call's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lanewise.cli.terminal import show, show_table
from lanewise.errors import InputError
from lanewise.exporting.destinations import Destinations
from lanewise.graph.node import Array
from lanewise.program.interface import TensorInfo
from lanewise.tools.files.arrays import as_npy, as_npz
from lanewise.tools.files.labels import LabelError, fit_labels, without_background
from lanewise.tools.pictures.detections import Scene, find_boxes
from lanewise.tools.pictures.rendering import as_png, render, with_boxes
from lanewise.tools.text import shape_text

Answer = dict[str, Any]  # one entry of the JSON document
_MOST_LISTED = 4096  # values of one output
_USUAL_TOP = 5


class ChoiceError(InputError):
    """One output has to be chosen, whatever the input."""

    def __init__(self, outputs: Sequence[TensorInfo]) -> None:
        super().__init__(f"choose an output with --select, from {', '.join(info.name for info in outputs)}")


@dataclass(frozen=True)
class Reporter:
    outputs: Sequence[TensorInfo]  # those that boxes, labels, .npy and .png files are about
    labels: Sequence[str] | None
    own_labels: Sequence[str]  # from the model file, for its boxes
    top: int | None
    bgr: bool
    destinations: Destinations | None  # a file for each sample

    def answer(self, outputs: Mapping[str, Array], sample: int, scene: Scene | None) -> Answer:
        answer: Answer = {"outputs": {name: _summary(array) for name, array in outputs.items()}}
        real = {info.name: _real(info, outputs[info.name]) for info in self.outputs}
        boxes, detections = find_boxes(list(real.values())), None
        if boxes:
            labels = self.own_labels if self.labels is None else without_background(self.labels)
            detections = boxes.best(self.top, labels, scene)
            answer["boxes"] = list(map(asdict, detections))
        elif self.labels is not None:
            answer["top"] = self._top_classes(real[self._only_output()], self.labels)
        if self.destinations:
            path = self.destinations.paths[sample]
            answer["saved"] = str(path)
            if path.suffix.lower() == ".npz":
                contents = as_npz(outputs)
            elif path.suffix.lower() == ".npy":
                contents = as_npy(outputs[self._only_output()])
            elif detections is not None and scene:
                contents = as_png(with_boxes(scene.picture, detections))
            else:
                picture, answer["rendering"] = render(real[self._only_output()], self.bgr)
                contents = as_png(picture)
            self.destinations.write({path: contents})
        return answer

    def _only_output(self) -> str:
        if len(self.outputs) > 1:
            raise ChoiceError(self.outputs)
        return self.outputs[0].name

    def _top_classes(self, output: Array, lines: Sequence[str]) -> list[dict[str, Any]]:
        if output.squeeze().ndim > 1:
            name = self._only_output()
            raise LabelError(f"--labels needs one score a class, but {name!r} is {output.shape}")
        scores = output.ravel().astype(np.float64)
        labels = fit_labels(lines, len(scores))
        best = np.argsort(-scores, kind="stable")[: self.top or _USUAL_TOP].tolist()
        return [{"index": index, "label": labels[index], "score": float(scores[index])} for index in best]


def _real(info: TensorInfo, array: Array) -> Array:
    return (array.astype(np.float32) - (info.zero_point or 0)) * info.scale if info.scale else array


def _summary(array: Array) -> dict[str, Any]:
    summary: dict[str, Any] = {"shape": list(array.shape), "dtype": str(array.dtype)}
    if array.size and array.dtype.kind in "biuf":
        summary |= {"min": array.min().item(), "max": array.max().item()}
    return summary | ({"values": array.tolist()} if array.size <= _MOST_LISTED else {})


def show_answer(answer: Answer) -> None:
    if answer.get("boxes"):
        rows = [
            [found["label"], f"{found['score']:.3f}", *[f"{edge:.4g}" for edge in found["box"]]]
            for found in answer["boxes"]
        ]
        show_table(["class", ">score", ">left", ">top", ">right", ">bottom"], rows)
    elif "boxes" in answer:
        show("no boxes")
    elif "top" in answer:
        show_table(["", ">"], [[entry["label"], f"{entry['score']:.3f}"] for entry in answer["top"]])
    else:
        rows = []
        for name, output in answer["outputs"].items():
            extremes = f"{output['min']:.4g} to {output['max']:.4g}" if "min" in output else ""
            rows.append([name, output["dtype"], shape_text(output["shape"]), extremes])
        show_table([""] * 4, rows)
    if "saved" in answer:
        show(f"saved {answer['saved']}" + (f" ({answer['rendering']})" if "rendering" in answer else ""))
