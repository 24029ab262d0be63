"""The operators that ONNX Runtime's optimiser saves, taken apart again."""

from dataclasses import replace

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.movement import Transpose
from lanewise.importers.compositions.decompositions import ADD, matrix_product, swap_last
from lanewise.importers.onnx import elementwise, reductions, spatial
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules

RULES = Rules()
# The attributes that a FusedConv's `activation_params` stand for.
_ACTIVATION_PARAMS = {
    "": (),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}
_ATTRIBUTE_BOUNDS = 6  # an opset in which Clip's bounds are attributes


def _same_shape_sum(x: Node, addend: Node | None) -> Node:
    total = ADD(x, addend) if addend else x
    if addend and total.shape != x.shape:
        raise ModelError(f"cannot add shape {addend.shape} to a result of shape {x.shape}")
    return total


@RULES.add("com.microsoft.FusedConv", needs_value=(1, 2))
def convolution(
    op: Operation, x: Node, weight: Node, bias: Node | None = None, residual: Node | None = None
) -> Node:
    y = _same_shape_sum(spatial.convolution(op, x, weight, bias), residual)
    kind = op.choice("activation", *_ACTIVATION_PARAMS)
    names, params = _ACTIVATION_PARAMS[kind], op.array("activation_params", np.zeros(0, FLOAT)).tolist()
    if len(params) < len(names):
        raise ModelError(f"{kind} needs {len(names)} activation_params, found {len(params)}")
    if not kind:
        return y
    attributes = dict(zip(names, params, strict=False))
    plain = replace(op, kind=kind, attributes=attributes, version=_ATTRIBUTE_BOUNDS)
    return elementwise.clip(plain, y) if kind == "Clip" else elementwise.activation(plain, y)


@RULES.add("com.microsoft.FusedGemm")
def general_product(op: Operation, a: Node, b: Node, c: Node | None = None) -> Node:
    kind = op.choice("activation", *elementwise.ACTIVATIONS)
    attributes = {
        name.removeprefix("activation_"): value
        for name, value in op.attributes.items()
        if name.startswith("activation_")
    }
    product = reductions.general_product(op, a, b, c)
    return elementwise.activation(replace(op, kind=kind, attributes=attributes), product)


def _factor(op: Operation, x: Node, name: str) -> Node:
    if op.integer(f"transBatch{name}", 0):
        x = Transpose((*range(1, x.rank - 1), 0, x.rank - 1))(x)
    return swap_last(x) if op.integer(f"trans{name}", 0) and x.rank > 1 else x


@RULES.add("com.microsoft.FusedMatMul")
def scaled_product(op: Operation, a: Node, b: Node) -> Node:
    product = matrix_product(_factor(op, a, "A"), _factor(op, b, "B"))
    return reductions.scaled(product, op.number("alpha", 1.0))


@RULES.add("com.microsoft.QuickGelu")
def quick_gelu(op: Operation, x: Node) -> Node:
    swish = replace(op, kind="Swish", attributes={"alpha": op.number("alpha", 1.702)})
    return elementwise.activation(swish, x)


@RULES.add("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(op: Operation, x: Node, bias: Node | None = None) -> Node:
    attributes = {"approximate": "tanh" if op.kind.endswith("FastGelu") else "none"}
    return elementwise.gelu(replace(op, attributes=attributes), _same_shape_sum(x, bias))


@RULES.add("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    op: Operation, x: Node, skip: Node, scale: Node, shift: Node | None = None, bias: Node | None = None
) -> list[Node]:
    total = _same_shape_sum(_same_shape_sum(x, skip), bias)
    plain = replace(op, attributes={"epsilon": op.number("epsilon", 1e-12)})
    return [*reductions.layer_norm(plain, total, scale, shift), total]
