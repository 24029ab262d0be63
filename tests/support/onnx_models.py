"""Small ONNX models that tests build, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. An array as an input is an initializer."""

    def __init__(self, opset=17):
        self.opset, self.nodes, self.inputs, self.initializers, self.feeds = opset, [], [], [], {}

    def input(self, array, shape=None):
        name = f"x{len(self.inputs)}"
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, shape or array.shape))
        self.feeds[name] = array
        return name

    def constant(self, array):
        self.initializers.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.initializers)}"))
        return self.initializers[-1].name

    def add(self, kind, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
        results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, f"n{len(self.nodes)}", **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, kind):
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *inputs, **attributes: self.add(kind, *inputs, **attributes)

    def model(self, *outputs):
        """With no names, the outputs are those of the last node."""
        results = [onnx.ValueInfoProto(name=name) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *[helper.make_opsetid(name, 1) for name in domains]]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def filters(*shape, seed=0):
    """Noise that keeps the values of a convolution's result near one."""
    return noise(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)


def runtime_session(model, optimised=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def chained_difference(count):
    """Of so many inputs, x0, x1 and so on, whose first extents have one name."""
    inputs = ", ".join(f"float[batch, 3] x{i}" for i in range(count))
    nodes = " ".join(f"s{i} = Sub ({f's{i - 1}' if i > 1 else 'x0'}, x{i})" for i in range(1, count))
    return parsed(f"({inputs}) => (s{count - 1}) {{ {nodes} }}")


def parsed(graph, opset=17):
    """A model from ONNX's text form of a graph, without its name."""
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {graph}')
