"""A model file as it is written. The importers stop at what they cannot run, so this reads it by itself."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tflite
from onnx import TensorProto, helper, load_model_from_string

from lanewise.errors import refusing
from lanewise.importers.recognising import is_tflite, refuse_other_kinds
from lanewise.importers.tflite.signatures import Signature, signatures_of
from lanewise.importers.tflite.tensors import TensorEntry, listed, name_of
from lanewise.program.interface import TensorInfo


@dataclass(frozen=True)
class Outline:
    format: str
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    operators: Counter[str]
    weights: int  # elements of all constants
    quantised: bool  # whether an engine may round computed values to integers
    signatures: Mapping[str, Signature] = field(default_factory=dict)


def outline(data: bytes) -> Outline:
    with refusing("the model is damaged"):
        refuse_other_kinds(data)
        return _tflite(data) if is_tflite(data) else _onnx(data)


def _onnx(data: bytes) -> Outline:
    def info(value: Any) -> TensorInfo:
        tensor = value.type.tensor_type
        shape = tuple(d.dim_value if d.dim_value > 0 else d.dim_param or None for d in tensor.shape.dim)
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type or TensorProto.STRING))
        return TensorInfo(value.name, shape if tensor.HasField("shape") else None, dtype)

    model = load_model_from_string(data)
    graph, stored = model.graph, {tensor.name for tensor in model.graph.initializer}
    tensors = [*graph.initializer, *[a.t for node in graph.node for a in node.attribute if a.HasField("t")]]
    kinds = [f"{node.domain}.{node.op_type}".removeprefix("ai.onnx.").lstrip(".") for node in graph.node]
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    return Outline(
        f"ONNX, opset {opsets[0]}" if opsets else "ONNX",
        [info(value) for value in graph.input if value.name not in stored],
        [info(value) for value in graph.output],
        Counter(kind for kind in kinds if kind != "Constant"),
        sum(math.prod(tensor.dims) for tensor in tensors),
        any(node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear")) for node in graph.node),
    )


def _tflite(data: bytes) -> Outline:
    def info(index: int) -> TensorInfo:
        table = tables[index]
        extents = listed(table.ShapeSignatureAsNumpy()) or listed(table.ShapeAsNumpy())
        shape = tuple(extent if extent >= 0 else None for extent in extents)
        return TensorInfo(name_of(table), shape, TensorEntry.read(table).dtype)

    def kind(index: int) -> str:
        code = model.OperatorCodes(graph.Operators(index).OpcodeIndex())
        builtin = tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), f"builtin {code.BuiltinCode()}")
        return str((code.CustomCode() or b"").decode(errors="replace") or builtin)

    model = tflite.Model.GetRootAs(data)
    graph = model.Subgraphs(0)
    tables = [graph.Tensors(index) for index in range(graph.TensorsLength())]
    stored = [table for table in tables if model.Buffers(table.Buffer()).DataLength()]
    return Outline(
        "TFLite",
        [info(index) for index in listed(graph.InputsAsNumpy())],
        [info(index) for index in listed(graph.OutputsAsNumpy())],
        Counter(map(kind, range(graph.OperatorsLength()))),
        sum(math.prod(listed(table.ShapeAsNumpy())) for table in stored),
        any(table.Quantization() and table.Quantization().ScaleLength() for table in tables),
        signatures_of(model),
    )
