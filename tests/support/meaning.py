"""Runs an imported model by the NumPy meaning of its graph, with no generated code."""

import numpy as np

from lanewise.graph.node import Graph, Input, constant
from lanewise.graph.source import Fallback
from lanewise.importers import read_model


def run_source(source, feeds):
    fed = frozenset(info.name for info in source.optional_inputs if info.name in feeds)
    arrays = {name: a.astype(np.float32) if a.dtype == np.float16 else a for name, a in feeds.items()}
    for part in source.parts(fed):
        given = [arrays[name] for name in part.inputs]
        if isinstance(part, Fallback):
            results = part.run(given)
        else:
            nodes = [
                constant(array) if name in part.by_value else Input(name, array.shape, array.dtype)()
                for name, array in zip(part.inputs, given, strict=True)
            ]
            results = Graph(tuple(nodes), tuple(part.trace(nodes))).evaluate(*given)
        arrays.update(zip(part.outputs, results, strict=True))
    return {info.name: np.asarray(arrays[info.name], info.dtype) for info in source.outputs}


def run_meaning(model, feeds, fallback="error"):
    return run_source(read_model(model, fallback), feeds)
