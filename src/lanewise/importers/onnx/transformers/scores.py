"""What ONNX Runtime's attention operators share."""

import math

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.importers.compositions.decompositions import MULTIPLY, matrix_product, swap_last
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Limit, operand
from lanewise.shapes.sizes import Shape, specialise


def scaled_scores(op: Operation, queries: Node, keys: Node) -> Node:
    """A `scale` of zero stands for the usual one."""
    scale = op.number("scale", 0.0) or 1 / math.sqrt(specialise(queries.shape[-1]))
    return MULTIPLY(matrix_product(queries, swap_last(keys)), constant(scale, FLOAT))


def check_shape(name: str, x: Node, shape: Shape) -> None:
    if x.shape != shape:
        raise ModelError(f"expected {name} of shape {shape}, found {x.shape}")


def check_bias(bias: Node, scores: Shape) -> None:
    """It may be the same for the whole batch or for all heads."""
    if bias.rank != 4 or not all(bias.shape[axis] in (scores[axis], 1) for axis in (0, 1)):
        raise ModelError(f"attention_bias of shape {bias.shape} does not fit scores of shape {scores}")
    check_shape("attention_bias", bias, (*bias.shape[:2], *scores[2:]))


def has_input(*positions: int) -> Limit:
    return lambda op, operands: any(operand(operands, position) for position in positions)


def is_set(attribute: str) -> Limit:
    return lambda op, operands: op.integer(attribute, 0)


def newer_than(inputs: int, *attributes: str) -> dict[str, Limit]:
    """ONNX Runtime adds inputs and attributes to these operators and leaves their version at 1."""

    def is_newer(op: Operation, _: object) -> bool:
        return any(op.inputs[inputs:]) or not set(op.attributes) <= set(attributes)

    return {"inputs or attributes newer than ONNX Runtime 1.32": is_newer}
