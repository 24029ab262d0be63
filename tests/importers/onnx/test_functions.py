"""A model's local functions."""

import numpy as np
from onnx import parser

from tests.importers.agreement import assert_gives

_OPSETS = 'opset_import: ["": 18, "local": 1]'
X = np.float32([-1, 2])


def with_functions(nodes, *functions):
    bodies = [f'<domain: "local", {_OPSETS}> {function}' for function in functions]
    graph = f"g (float[2] x) => (float[2] y) {{ {nodes} }}"
    return parser.parse_model(f"<ir_version: 9, {_OPSETS}> {graph} {' '.join(bodies)}")


def test_defaults_fill_in_what_no_caller_gives():
    model = with_functions(
        """a = local.Leak(x)  b = local.Leak<k = 3.0>(a)  c = local.Relay(b)  d = local.Relay<j = 5.0>(c)
        y = local.Outer(d)""",
        "Leak <k: float = 2.0> (p) => (q) { q = LeakyRelu<alpha: float = @k>(p) }",
        "Relay <j> (p) => (q) { q = local.Leak<k: float = @j>(p) }",
        "Outer <i: float = 7.0> (p) => (q) { q = local.Relay<j: float = @i>(p) }",
    )
    assert_gives(model, {"x": X}, {"y": np.float32([-2 * 3 * 2 * 5 * 7, 2])})


def test_a_function_may_import_a_domain_that_its_model_does_not():
    model = with_functions("y = local.Cut(x)", "Cut (p) => (q) { q = ai.onnx.ml.Binarizer(p) }")
    model.functions[0].opset_import.add(domain="ai.onnx.ml", version=1)
    assert_gives(model, {"x": X}, {"y": np.float32([0, 1])}, fallback="warn")
