"""What `run` reports and saves of one call's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.cli.terminal import show, show_table
from lanewise.graph.node import Array
from lanewise.graph.source import TensorInfo
from lanewise.tools.files.arrays import write_arrays
from lanewise.tools.files.labels import LabelError, fit_labels
from lanewise.tools.pictures.rendering import render
from lanewise.tools.text import shape_text

Answer = dict[str, Any]  # one entry of the JSON document
_MOST_LISTED = 4096  # values of one output


@dataclass(frozen=True)
class Reporter:
    chosen: TensorInfo  # the output that labels, .npy and .png files are about
    labels: Sequence[str] | None
    top: int
    bgr: bool

    def answer(self, outputs: Mapping[str, Array], destination: Path | None) -> Answer:
        answer: Answer = {"outputs": {name: _summary(array) for name, array in outputs.items()}}
        if destination:
            answer |= self._save(outputs, destination)
        if self.labels is not None:
            answer["top"] = self._top_classes(self._real(outputs[self.chosen.name]), self.labels)
        return answer

    def _real(self, array: Array) -> Array:
        scale, zero = self.chosen.scale, self.chosen.zero_point or 0
        return (array.astype(np.float32) - zero) * scale if scale else array

    def _top_classes(self, output: Array, lines: Sequence[str]) -> list[dict[str, Any]]:
        if output.squeeze().ndim > 1:
            raise LabelError(f"--labels needs one score a class, but {self.chosen.name!r} is {output.shape}")
        scores = output.ravel().astype(np.float64)
        labels = fit_labels(lines, len(scores))
        best = np.argsort(-scores, kind="stable")[: self.top].tolist()
        return [{"index": index, "label": labels[index], "score": float(scores[index])} for index in best]

    def _save(self, outputs: Mapping[str, Array], path: Path) -> Answer:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".png":
            picture, reading = render(self._real(outputs[self.chosen.name]), self.bgr)
            picture.save(path)
            return {"saved": str(path), "rendering": reading}
        if path.suffix.lower() == ".npy":
            with path.open("wb") as file:
                np.save(file, outputs[self.chosen.name])
        else:
            write_arrays(path, outputs)
        return {"saved": str(path)}


def _summary(array: Array) -> dict[str, Any]:
    summary: dict[str, Any] = {"shape": list(array.shape), "dtype": str(array.dtype)}
    if array.size and array.dtype.kind in "biuf":
        summary |= {"min": array.min().item(), "max": array.max().item()}
    return summary | ({"values": array.tolist()} if array.size <= _MOST_LISTED else {})


def show_answer(answer: Answer) -> None:
    if "top" in answer:
        show_table(["", ">"], [[entry["label"], f"{entry['score']:.3f}"] for entry in answer["top"]])
    else:
        rows = []
        for name, output in answer["outputs"].items():
            extremes = f"{output['min']:.4g} to {output['max']:.4g}" if "min" in output else ""
            rows.append([name, output["dtype"], shape_text(output["shape"]), extremes])
        show_table([""] * 4, rows)
    if "saved" in answer:
        show(f"saved {answer['saved']}" + (f" ({answer['rendering']})" if "rendering" in answer else ""))
