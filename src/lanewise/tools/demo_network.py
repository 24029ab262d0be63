"""MobileNetV2 with seeded weights, so that the demo needs no file."""

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from lanewise.graph.node import Array

# Expansion, channels, blocks and first stride: table 2 of Sandler et al., 2018.
_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class _Network:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def node(self, kind: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, None, None, None, **attributes))
        return name

    def weight(self, array: Array) -> str:
        self.weights.append(numpy_helper.from_array(array.astype(np.float32), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, inputs: int, outputs: int, side: int = 1, stride: int = 1, groups: int = 1) -> str:
        shape = (outputs, inputs // groups, side, side)
        filters = self.weight(self.random.normal(0, np.sqrt(1.5 / np.prod(shape[1:])), shape))
        bias = self.weight(self.random.normal(0, 0.05, outputs))
        return self.node("Conv", x, filters, bias, strides=[stride] * 2, pads=[side // 2] * 4, group=groups)

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, self.weight(np.array(0)), self.weight(np.array(6)))


def mobilenet_v2() -> ModelProto:
    net = _Network()
    x, inputs = net.relu6(net.conv("image", 3, 32, side=3, stride=2)), 32
    for expansion, outputs, blocks, first_stride in _STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = inputs * expansion
            y = net.relu6(net.conv(x, inputs, wide)) if expansion > 1 else x
            y = net.relu6(net.conv(y, wide, wide, side=3, stride=stride, groups=wide))
            y = net.conv(y, wide, outputs)
            x, inputs = net.node("Add", x, y) if inputs == outputs else y, outputs
    x = net.node("GlobalAveragePool", net.relu6(net.conv(x, inputs, 1280)))
    scores = net.node("Flatten", net.conv(x, 1280, 1000))
    takes = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, 224, 224))
    gives = helper.make_tensor_value_info(scores, TensorProto.FLOAT, (1, 1000))
    graph = helper.make_graph(net.nodes, "mobilenet_v2", [takes], [gives], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
