"""Small TFLite models that tests build, and LiteRT as their oracle."""

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from tests.support.availability import require_module


def _schema():
    return require_module("ai_edge_litert.schema_py_generated")


class LiteNet:
    """Tensors are indices. An array in place of one is a constant; `grid` is (scale, zero point)."""

    def __init__(self):
        self.schema = schema = _schema()
        self.file, self.graph, self.feeds = schema.ModelT(), schema.SubGraphT(), {}
        self.file.version, self.file.subgraphs, self.file.buffers = 3, [self.graph], [schema.BufferT()]
        self.file.operatorCodes = []
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    def subgraph(self):
        """A net for one more subgraph of this file, whose number is its `index`."""
        net = LiteNet()
        net.file, net.index = self.file, len(self.file.subgraphs)
        self.file.subgraphs.append(net.graph)
        return net

    def returns(self, *outputs):
        self.graph.outputs = list(outputs)

    def tensor(self, shape, dtype, grid=None, axis=0):
        tensor = self.schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(self.schema.TensorType, np.dtype(dtype).name.upper())
        if grid:
            tensor.quantization = quantisation = self.schema.QuantizationParametersT()
            quantisation.scale, quantisation.zeroPoint = [np.ravel(part).tolist() for part in grid]
            quantisation.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, array, grid=None, dynamic=()):
        index = self.tensor(array.shape, array.dtype, grid)
        self.graph.tensors[index].shapeSignature = [
            -1 if i in dynamic else n for i, n in enumerate(array.shape)
        ]
        self.graph.inputs.append(index)
        self.feeds[f"t{index}"] = array
        return index

    def constant(self, array, grid=None, axis=0):
        index, buffer = self.tensor(array.shape, array.dtype, grid, axis), self.schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.file.buffers)
        self.file.buffers.append(buffer)
        return index

    def add(self, kind, *inputs, options=None, outputs=1, dtype=np.float32, grid=None, **fields):
        """`options` names the table, without its suffix, that holds `fields`."""
        code, operator = self.schema.OperatorCodeT(), self.schema.OperatorT()
        code.builtinCode = getattr(self.schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = {"BROADCAST_TO": 2, "TRANSPOSE_CONV": 4}.get(kind, 1)
        operator.opcodeIndex = len(self.file.operatorCodes)
        operator.inputs = [-1 if x is None else x if isinstance(x, int) else self.constant(x) for x in inputs]
        operator.outputs = [self.tensor((), dtype, grid) for _ in range(outputs)]
        if options:
            table, name = getattr(self.schema, f"{options}OptionsT")(), f"{options}Options"
            assert fields.keys() <= vars(table).keys()
            vars(table).update(fields)
            if number := getattr(self.schema.BuiltinOptions, name, None):
                operator.builtinOptionsType, operator.builtinOptions = number, table
            else:
                operator.builtinOptions2Type = getattr(self.schema.BuiltinOptions2, name)
                operator.builtinOptions2 = table
        self.file.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0] if outputs == 1 else operator.outputs

    def variable(self, shape, dtype=np.float32, grid=None):
        index = self.tensor(shape, dtype, grid)
        self.graph.tensors[index].isVariable = True
        return index

    def as_handle(self, index):
        self.graph.tensors[index].type = self.schema.TensorType.RESOURCE
        return index

    def handle(self, name, container=""):
        return self.as_handle(
            self.add("VAR_HANDLE", options="VarHandle", sharedName=name, container=container)
        )

    def handle_input(self):
        return self.as_handle(self.input(np.int32(0)))

    def read(self, handle, **options):
        return self.add("READ_VARIABLE", handle, **options)

    def assign(self, handle, value):
        self.add("ASSIGN_VARIABLE", handle, value, outputs=0)

    def initialise(self, **arrays):
        """A CALL_ONCE that assigns these variables. Returns its subgraph."""
        start = self.subgraph()
        for name, array in arrays.items():
            start.assign(start.handle(name), array)
        start.returns()
        self.add("CALL_ONCE", outputs=0, options="CallOnce", initSubgraphIndex=start.index)
        return start

    def lstm(self, x, weights, recurrent, biases, states, **options):
        """A fused LSTM with tanh. An int8 one needs the scales of its inner tensors too."""
        inputs = [x, *weights, *recurrent, *[None] * 3, *biases, None, None, *states, *[None] * 4]
        kind, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
        y = self.add(kind, *inputs, options=table, fusedActivationFunction=4, **options)
        if hidden := self.graph.tensors[states[0]].quantization:
            sums = [self.tensor((), np.int16, (2.0**-12, 0)) for _ in range(4)]
            output = self.tensor((), np.int8, (hidden.scale, hidden.zeroPoint))
            self.graph.operators[-1].intermediates = [*sums, output]
        return y

    def varied_feeds(self, count):
        """For so many calls: noise in the shapes of `feeds`."""
        random = np.random.default_rng(0)
        return [
            {name: random.standard_normal(x.shape).astype(x.dtype) for name, x in self.feeds.items()}
            for _ in range(count)
        ]

    def signature(self, key, inputs, outputs):
        """`inputs` and `outputs` give each tensor by its name in the signature."""
        signature = self.schema.SignatureDefT()
        signature.signatureKey = key
        signature.inputs = [self.schema.TensorMapT(name, index) for name, index in inputs.items()]
        signature.outputs = [self.schema.TensorMapT(name, index) for name, index in outputs.items()]
        self.file.signatureDefs = [*(self.file.signatureDefs or ()), signature]

    def custom(self, name, *inputs, words, outputs=1):
        """An operator whose options are a C struct of these int32 `words`."""
        results = self.add("CUSTOM", *inputs, outputs=outputs)
        self.file.operatorCodes[-1].customCode = name
        self.graph.operators[-1].customOptions = np.int32(words).view(np.uint8)
        return results

    def model(self, *outputs):
        """With no indices, the outputs are those of the last operator."""
        self.graph.outputs = list(outputs or self.graph.operators[-1].outputs)
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.file.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def litert_session(model, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    """`kernels` is an OpResolverType: AUTO is XNNPACK, and BUILTIN_REF the reference."""
    module = require_module("ai_edge_litert.interpreter")
    interpreter = module.Interpreter(
        model_content=model if isinstance(model, bytes) else model.read_bytes(),
        experimental_op_resolver_type=module.OpResolverType[kernels],
        num_threads=1,
    )

    def run(feeds):
        inputs = {detail["index"]: detail for detail in interpreter.get_input_details()}
        for index, detail in inputs.items():
            if tuple(detail["shape"]) != feeds[detail["name"]].shape:
                interpreter.resize_tensor_input(index, feeds[detail["name"]].shape)
        interpreter.allocate_tensors()
        for index, detail in inputs.items():
            interpreter.set_tensor(index, feeds[detail["name"]])
        interpreter.invoke()
        return {d["name"]: interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()}

    return run


def detection_net(encodings, scores, anchors, **options):
    """One TFLite_Detection_PostProcess."""
    net = LiteNet()
    net.add("CUSTOM", net.input(encodings), net.input(scores), anchors, outputs=4)
    usual = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "max_classes_per_detection": 1}
    usual |= {"max_detections": 10, "nms_score_threshold": 0.5, "nms_iou_threshold": 0.4}
    net.file.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    net.graph.operators[-1].customOptions = np.frombuffer(flexbuffers.Dumps(usual | options), np.uint8)
    return net
