"""What LiteRT reports of a file's inputs and outputs. Nothing is compiled to find it out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import DType
from lanewise.importers.tflite.tensors import dtype_of, listed, name_of, shape_of


@dataclass(frozen=True)
class DeclaredTensor:
    index: int
    name: str
    dtype: DType
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]  # with -1 for an open size; empty if the file has none
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    quantized_dimension: int

    @classmethod
    def read(cls, graph: tflite.SubGraph, index: int) -> "DeclaredTensor":
        if not 0 <= index < graph.TensorsLength():
            raise ModelError(f"there is no tensor {index}; the model has {graph.TensorsLength()}")
        table = graph.Tensors(index)
        if dtype_of(table).hasobject:
            raise UnsupportedError(f"{name_of(table)!r} does not hold plain numbers")
        quantisation = table.Quantization()
        scales = listed(quantisation.ScaleAsNumpy()) if quantisation else ()
        return cls(
            index=index,
            name=name_of(table),
            dtype=dtype_of(table),
            shape=shape_of(table),
            shape_signature=listed(table.ShapeSignatureAsNumpy(), MOST_AXES),
            scales=scales,
            zero_points=listed(quantisation.ZeroPointAsNumpy()) if scales else (),
            quantized_dimension=quantisation.QuantizedDimension() if scales else 0,
        )

    def details(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """Given the shape that the tensor has now."""
        has_one_scale = len(self.scales) == len(self.zero_points) == 1
        return {
            "name": self.name,
            "index": self.index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(self.shape_signature or shape, np.int32),
            "dtype": self.dtype.type,
            "quantization": (self.scales[0], self.zero_points[0]) if has_one_scale else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(self.scales, np.float32),
                "zero_points": np.array(self.zero_points, np.int32),
                "quantized_dimension": self.quantized_dimension,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }
