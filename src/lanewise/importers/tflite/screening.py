"""Looks through a whole TFLite file for what is broken or over a limit, whatever its operators are.

The reader stops at the first thing that it cannot run. A file must pass this before another engine gets it.
"""

import math

import tflite

from lanewise.errors import ModelError, UnsupportedError, ignoring, refusing
from lanewise.graph.limits import check_shape, check_window_size, require_within
from lanewise.graph.node import made_from
from lanewise.importers.tflite.options import options_of
from lanewise.importers.tflite.signatures import signatures_of
from lanewise.importers.tflite.tensors import TensorEntry, dtype_of, listed, shape_of
from lanewise.snapshots import Contents

_WINDOW_LIMITS = {"Filter": "filter_size", "Stride": "stride", "Dilation": "stride"}


def screen_tflite(data: Contents) -> None:
    with refusing("the model is damaged"):
        model = tflite.Model.GetRootAs(data)
        require_within("nodes", model.SubgraphsLength(), "the model has {} subgraphs")
        graphs = [model.Subgraphs(index) for index in range(model.SubgraphsLength())]
        require_within("nodes", sum([graph.OperatorsLength() for graph in graphs]), "the model has {} nodes")
        signatures_of(model)
        for graph in graphs:
            have_values = {-1, *_indices(graph, graph.InputsAsNumpy())}
            for index in range(graph.TensorsLength()):
                with made_from(f"tensor #{index}"):
                    if _checked_has_value(model, graph.Tensors(index), len(data)):
                        have_values.add(index)
            for position in range(graph.OperatorsLength()):
                with made_from(f"operator {position}"):
                    _check_operator(model, graph, graph.Operators(position), have_values)
            _indices(graph, graph.OutputsAsNumpy())


def _indices(graph: tflite.SubGraph, vector: object) -> tuple[int, ...]:
    indices, count = listed(vector), graph.TensorsLength()
    for index in indices:
        if not -1 <= index < count:
            raise ModelError(f"there is no tensor {index}; the model has {count}")
    return indices


def _checked_has_value(model: tflite.Model, table: tflite.Tensor, file_bytes: int) -> bool:
    """Whether the tensor needs no operator to give it a value."""
    shape, dtype, stored = shape_of(table), dtype_of(table), 0
    check_shape(shape, 1 if dtype.hasobject else dtype.itemsize)
    if table.Buffer() >= max(model.BuffersLength(), 1):
        raise ModelError(f"there is no buffer {table.Buffer()}; the model has {model.BuffersLength()}")
    if table.Buffer():
        buffer = model.Buffers(table.Buffer())
        stored = buffer.DataLength() and len(buffer.DataAsNumpy())
        if not stored and buffer.Offset() > 1:
            stored = buffer.Size()
            if (end := buffer.Offset() + stored) > file_bytes:
                raise ModelError(f"its data ends at byte {end}, but the file has {file_bytes}")
    is_plain = not (dtype.hasobject or table.Sparsity() or TensorEntry(table, dtype, None).is_packed)
    if stored and is_plain and stored != math.prod(shape) * dtype.itemsize:
        raise ModelError(f"{stored} bytes of data are not {dtype}{list(shape)}")
    with ignoring(UnsupportedError):
        TensorEntry.read(table)  # checks its quantisation
    return bool(stored or table.IsVariable() or 0 in shape)


def _check_operator(
    model: tflite.Model, graph: tflite.SubGraph, operator: tflite.Operator, have_values: set[int]
) -> None:
    if (code := operator.OpcodeIndex()) >= model.OperatorCodesLength():
        raise ModelError(f"there is no operator code {code}; the model has {model.OperatorCodesLength()}")
    inputs = _indices(graph, operator.InputsAsNumpy())
    if missing := set(inputs) - have_values:
        raise ModelError(f"nothing produces tensor #{min(missing)} before it is read")
    have_values.update(_indices(graph, operator.OutputsAsNumpy()))
    options = options_of(operator)
    if "StrideH" in options and inputs[1:] and inputs[1] != -1:  # a convolution, whose filters come second
        options["Filter"] = max(shape_of(graph.Tensors(inputs[1]))[1:3], default=0)
    for name, value in options.items():
        if name.endswith("SubgraphIndex") and not 0 <= value < model.SubgraphsLength():
            raise ModelError(f"there is no subgraph {value}; the model has {model.SubgraphsLength()}")
        for start, limit in _WINDOW_LIMITS.items():
            if name.startswith(start):
                check_window_size(limit, value)
