"""Looks through an .ort file for what is broken or over a limit. Nothing else reads that format."""

import math

from flatbuffers import number_types
from flatbuffers.table import Table

from lanewise.errors import ModelError, refusing
from lanewise.graph.limits import check_shape, require_within
from lanewise.importers.flat_tables import child, children, integer, numbers, root_of
from lanewise.importers.onnx.tensors import element_type
from lanewise.snapshots import Contents

# The positions of fields in their tables, in ONNX Runtime's ort.fbs.
_VERSION, _MODEL = 0, 1  # of the root
_GRAPH = 7  # of a model, and of an attribute
_INITIALIZERS, _VALUES, _NODES = 0, 1, 2  # of a graph
_ATTRIBUTES = 10  # of a node
_TENSOR = 6  # of an attribute
_DIMS, _ELEMENT_TYPE, _RAW_DATA = 2, 3, 4  # of a tensor
_TYPE = 2  # of a value
_KIND, _DETAILS, _A_TENSOR = 1, 2, 1  # of a type, and the kind that has a shape
_SHAPE = 1  # of a tensor's type
_EXTENT = 1  # of a dimension's value


def screen_ort(data: Contents) -> None:
    with refusing("the .ort file is damaged"):
        root = root_of(data)
        graphs = [graph for model in child(root, _MODEL) for graph in child(model, _GRAPH)]
        if not graphs or not numbers(root, _VERSION, number_types.Uint8Flags).size:
            raise ModelError("the .ort file has no graph or no version")
        nodes = 0
        while graphs:
            graph = graphs.pop()
            for tensor in children(graph, _INITIALIZERS):
                _check_tensor(tensor)
            for value in children(graph, _VALUES):
                _check_value(value)
            for node in children(graph, _NODES):
                require_within("nodes", nodes := nodes + 1, "the model has {} nodes or more")
                for attribute in children(node, _ATTRIBUTES):
                    graphs += child(attribute, _GRAPH)
                    for tensor in child(attribute, _TENSOR):
                        _check_tensor(tensor)


def _check_tensor(tensor: Table) -> None:
    shape = numbers(tensor, _DIMS, number_types.Int64Flags).tolist()
    dtype = element_type(integer(tensor, _ELEMENT_TYPE, number_types.Int32Flags))
    check_shape(shape, dtype.itemsize)
    stored = len(numbers(tensor, _RAW_DATA, number_types.Uint8Flags))
    if min(shape, default=0) < 0 or (dtype.kind in "biuf" and stored != math.prod(shape) * dtype.itemsize):
        raise ModelError(f"a tensor of the .ort file has {stored} bytes, which is not {dtype}{shape}")


def _check_value(value: Table) -> None:
    for kind in child(value, _TYPE):
        if integer(kind, _KIND, number_types.Uint8Flags) == _A_TENSOR:
            for shape in [shape for details in child(kind, _DETAILS) for shape in child(details, _SHAPE)]:
                axes = [axis for dimension in children(shape, 0) for axis in child(dimension, 0)]
                check_shape([max(integer(axis, _EXTENT, number_types.Int64Flags), 1) for axis in axes])
