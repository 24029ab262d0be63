"""Runs an imported model by the NumPy meaning of its graph, with no generated code."""

from lanewise.graph.operators.fused import Fused
from lanewise.graph.traversal import computed_nodes
from lanewise.importers import read_model
from lanewise.passes import optimise
from lanewise.tools.meaning import Evaluation
from tests.support.guarded import assert_matches


def run_meaning(model, feeds, fallback="error"):
    source = read_model(model, fallback)
    return dict(
        zip(
            [info.name for info in source.interface.outputs], Evaluation(source, feeds).outputs(), strict=True
        )
    )


def traced_graph(model, feeds):
    return Evaluation(read_model(model, "error"), feeds).calls()[0].graph


def computing_operators(model, feeds):
    """The names of those that the passes leave, but for data movement. An epilogue goes by its producer.

    It also checks that the passes have kept the graph's meaning.
    """
    graph = traced_graph(model, feeds)
    optimised, arrays = optimise(graph), [feeds[x.op.name] for x in graph.inputs]
    assert_matches(optimised.evaluate(*arrays), graph.evaluate(*arrays))
    nodes = computed_nodes(optimised)
    return " ".join(type(Fused.of(node).producer).__name__ for node in nodes if not node.op.moves_data)
