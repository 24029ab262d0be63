"""Random operators."""

from functools import partial

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y, Z, call
from lanewise.graph.node import FLOAT, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Reshape
from lanewise.importers.compositions.decompositions import cast, computed_type, scalar
from lanewise.importers.compositions.randomness import RandomSource
from lanewise.importers.dtypes import BOOL, FLOATS, NATIVE
from lanewise.importers.onnx.messages import messages
from lanewise.importers.onnx.tensors import element_type
from lanewise.importers.rules.drawing import drawing
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Limit, Operands, Rules, type_of
from lanewise.shapes.sizes import Shape

RULES = Rules()
_draws = partial(drawing, RULES)


def _source(op: Operation, draw: Node) -> RandomSource:
    seed = (op.integer if op.kind == "Dropout" else op.number)("seed") if "seed" in op.attributes else None
    return RandomSource.of(op, draw, seed)


def _results(op: Operation, operands: Operands) -> list[DType]:
    """Without the attribute, those of an operator with an input have that input's type."""
    if "dtype" in op.attributes:
        return [computed_type(element_type(op.integer("dtype")))]
    return [type_of(operands, 0) if len(op.inputs) > 1 else FLOAT]


def _giving(types: frozenset[DType]) -> dict[str, Limit]:
    return {"other types": lambda op, operands: _results(op, operands)[0] not in types}


def _numbers(op: Operation, shape: Shape, draw: Node) -> Node:
    if op.kind.startswith("RandomNormal"):
        return _source(op, draw).normal(shape, op.number("mean", 0.0), op.number("scale", 1.0))
    dtype = element_type(op.integer("dtype", messages.TensorProto.FLOAT))
    return _source(op, draw).uniform(shape, op.number("low", 0.0), op.number("high", 1.0), dtype)


@_draws("RandomNormal", "RandomUniform", results=_results, limits=_giving(FLOATS))
def random(op: Operation, draw: Node) -> Node:
    return _numbers(op, op.integers("shape"), draw)


@_draws(
    "RandomNormalLike",
    "RandomUniformLike",
    types=NATIVE,
    needs_shape=(0,),
    results=_results,
    limits=_giving(FLOATS),
)
def random_like(op: Operation, like: Node, draw: Node) -> Node:
    return _numbers(op, like.shape, draw)


@_draws("Bernoulli", results=_results, limits=_giving(NATIVE))
def bernoulli(op: Operation, chances: Node, draw: Node) -> Node:
    return Map(call("less", X, Y))(_source(op, draw).uniform(chances.shape), chances)


def _class_type(op: Operation) -> DType:
    return element_type(op.integer("dtype", messages.TensorProto.INT32))


@_draws("Multinomial", results=lambda op, operands: [_class_type(op)])
def multinomial(op: Operation, logits: Node, draw: Node) -> Node:
    return _source(op, draw).classes(logits, op.integer("sample_size", 1), _class_type(op))


def _may_train(operands: Operands) -> bool:
    if len(operands) < 3:
        return False
    training = operands[2]
    return training is None or training.constant is None or scalar(training.constant) != 0


@_draws(
    "Dropout",
    draws=_may_train,
    needs_value=(2,),
    may_be_dynamic=lambda op, operands: (2,),
    results=lambda op, operands: (FLOAT, BOOL if op.version >= 10 else FLOAT),
)
def dropout(
    op: Operation, x: Node, ratio: Node | None = None, training: Node | None = None, draw: Node | None = None
) -> list[Node]:
    if training is None or draw is None or scalar(training) == 0:
        return [x, Broadcast(x.shape)(constant(True))]
    ratio = cast(ratio or constant(0.5, FLOAT), FLOAT)
    if (value := scalar(ratio)) is not None and not 0 <= value < 1:
        raise ModelError(f"the ratio must be at least 0 and below 1, not {value}")
    dropped = Map(call("where", X, Y, 0))(Reshape(())(training), Reshape(())(ratio))
    kept = Map(call("less_equal", X, Y), BOOL)(dropped, _source(op, draw).uniform(x.shape))
    return [Map(X * Y * Z)(x, kept, Map(1 / (1 - X))(dropped)), kept]
