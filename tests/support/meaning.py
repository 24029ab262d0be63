"""Runs an imported model by the NumPy meaning of its graph, with no generated code."""

from lanewise.importers import read_model
from lanewise.tools.meaning import Evaluation


def run_meaning(model, feeds, fallback="error"):
    source = read_model(model, fallback)
    return dict(zip([info.name for info in source.outputs], Evaluation(source, feeds).outputs(), strict=True))
