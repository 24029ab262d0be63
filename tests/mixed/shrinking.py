"""Makes a failing case smaller while it still fails, and saves one as files."""

from dataclasses import replace

import numpy as np

from tests.mixed.cases import pruned
from tests.mixed.checking import OracleFailure, expected_outputs, find_fault
from tests.mixed.graph import Graph, TensorList


def shrunk(case, fault):
    """The smaller case and its fault, which need not be the one that it started with."""
    for smaller in _smaller_cases(case):
        try:
            if smaller.graph.inputs and (found := find_fault(smaller, expected_outputs(smaller))):
                return shrunk(smaller, found)
        except OracleFailure:
            continue
    return case, fault


def _smaller_cases(case):
    for graph in _smaller_graphs(case.graph):
        yield replace(case, graph=pruned(graph))
    for plain in ({"threads": 1}, {"precision": "float32"}, {"cache_bytes": None}, {"ahead": None}):
        if (settings := replace(case.settings, **plain)) != case.settings:
            yield replace(case, settings=settings)


def _smaller_graphs(graph):
    for node in graph.nodes[:-1]:  # end early
        if all(y.is_judged for y in node.outputs):
            yield replace(graph, outputs=node.outputs)
    if len(graph.outputs) > 1:
        for i in range(len(graph.outputs)):
            yield replace(graph, outputs=graph.outputs[:i] + graph.outputs[i + 1 :])
    for node in reversed(graph.nodes):  # feed a node's results as inputs
        if any(isinstance(y, TensorList) for y in node.outputs):
            continue
        others = [other for other in graph.nodes if other is not node]
        yield Graph(graph.inputs + node.outputs, others, graph.outputs)


def save(case, folder):
    """The model, and for each call its inputs and the oracle's outputs."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{case.seed}.{case.format.NAME}").write_bytes(case.format.write(case.graph))
    for call, (feeds, expected) in enumerate(zip(case.feeds, expected_outputs(case), strict=True)):
        np.savez(folder / f"{case.seed}_inputs_{call}.npz", **feeds)
        np.savez(folder / f"{case.seed}_outputs_{call}.npz", **expected)
