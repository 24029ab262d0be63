"""Runs an imported model by the NumPy meaning of its graph, with no generated code."""

from lanewise.graph.operators.fused import Fused
from lanewise.graph.traversal import computed_nodes
from lanewise.importers import read_model
from lanewise.passes import optimise
from lanewise.tools.meaning import Evaluation


def run_meaning(model, feeds, fallback="error"):
    source = read_model(model, fallback)
    return dict(zip([info.name for info in source.outputs], Evaluation(source, feeds).outputs(), strict=True))


def traced_graph(model, feeds):
    graph, _ = next(iter(Evaluation(read_model(model, "error"), feeds)))
    return graph


def computing_operators(model, feeds):
    """The names of those that the passes leave, but for data movement. An epilogue goes by its producer."""
    nodes = computed_nodes(optimise(traced_graph(model, feeds)))
    return " ".join(type(Fused.of(node).producer).__name__ for node in nodes if not node.op.moves_data)
