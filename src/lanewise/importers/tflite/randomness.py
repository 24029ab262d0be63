"""Random operators."""

from functools import partial

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, Node
from lanewise.importers.compositions.randomness import RandomSource
from lanewise.importers.compositions.shaping import integers
from lanewise.importers.dtypes import INTEGERS
from lanewise.importers.rules.drawing import drawing
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite.arithmetic import declared
from lanewise.importers.tflite.operation import LiteOperation

RULES = Rules()
_draws = partial(drawing, RULES, results=declared)


def _source(op: Operation, draw: Node) -> RandomSource:
    """Two zeros stand for no seed."""
    seeds = op.integer("Seed", 0), op.integer("Seed2", 0)
    return RandomSource.of(op, draw, seeds if any(seeds) else None)


@_draws(
    "RANDOM_UNIFORM",
    "RANDOM_STANDARD_NORMAL",
    needs_value=(0,),
    types=INTEGERS,
    limits={"other types": lambda op, operands: declared(op) != [FLOAT]},
)
def random(op: Operation, shape: Node, draw: Node) -> Node:
    source = _source(op, draw)
    return (source.uniform if op.kind == "RANDOM_UNIFORM" else source.normal)(integers(shape))


@_draws("MULTINOMIAL", needs_value=(1,))
def multinomial(op: LiteOperation, logits: Node, count: Node, draw: Node) -> Node:
    if len(counts := integers(count)) != 1:
        raise ModelError(f"expected one number of samples, found {counts}")
    return _source(op, draw).classes(logits, counts[0], declared(op)[0])
