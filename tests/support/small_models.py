"""Small ONNX files for tests of the command line and the race."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def saved(path, text, **weights):
    """A graph in ONNX's text syntax. A weight is an array, or the shape of seeded noise."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "acme" : 1]> {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        array = random.normal(0, 0.3, weight).astype(np.float32) if isinstance(weight, tuple) else weight
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def two_layers(path, shape="1,3,16,16"):
    """3x3 to 8 channels and 1x1 to 4: at 16x16, 63,488 multiply-adds over 248 weights."""
    text = f"""g (float[{shape}] x) => (float[{shape.replace(",3,", ",4,")}] y) {{
        [stem] a = Conv <pads = [1, 1, 1, 1]> (x, first)
        [gate] b = Relu (a)
        [head] y = Conv (b, second)
    }}"""
    return saved(path, text, first=(8, 3, 3, 3), second=(4, 8, 1, 1))
