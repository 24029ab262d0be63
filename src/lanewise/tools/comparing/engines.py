"""Each engine at its best in float32, behind one interface.

Only an `EngineProcess` calls `prepare` or `load`, so no other engine is ever imported next to lanewise.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]
Inference = Callable[[], Arrays]  # one inference, from NumPy to NumPy, with outputs in the model's order

_ACCURACY_LEVEL = "accuracy_level"  # an attribute of ONNX Runtime's MatMulNBits
_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"
_EXACT_SETTINGS = {
    "session.x64quantprecision": "1",  # or its 8-bit products saturate on x86 processors without VNNI
    "session.qdq_matmulnbits_accuracy_level": "1",  # or it rounds the float input of a weight-only matrix
}


@dataclass(frozen=True)
class Job:
    path: Path
    feeds: Mapping[str, NDArray[Any]]
    outputs: tuple[str, ...]
    threads: int
    exact: bool = False  # the outputs matter, not the time
    precision: str | None = None  # for lanewise
    has_state: bool = False  # every answer is then from the initial state

    @property
    def format(self) -> str:
        with self.path.open("rb") as file:
            return "tflite" if file.read(8)[4:] == b"TFL3" else "onnx"


@dataclass(frozen=True)
class EngineAdapter:
    title: str
    distribution: str
    module: str
    formats: tuple[str, ...]  # that it reads, or that `conversion` can turn into its own
    load: Callable[[Any, Job], Inference]

    def version(self) -> str | None:
        """None if the engine is not installed."""
        try:
            return metadata.version(self.distribution)
        except metadata.PackageNotFoundError:
            return None

    def prepare(self) -> Any:
        """Import the engine, with the usage reports that some of them send switched off."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        return import_module(self.module)


def _lanewise(lanewise: Any, job: Job) -> Inference:
    # Only the options that the job needs, because the benchmarks race earlier commits too.
    options = {"precision": job.precision} if job.precision else {}
    options |= {"state": "reset"} if job.has_state else {}
    model = lanewise.load(job.path, threads=job.threads, **options)

    def call() -> Arrays:
        outputs = model.run(job.feeds)
        return [outputs[name] for name in job.outputs]

    return call


def _onnxruntime(onnxruntime: Any, job: Job) -> Inference:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    source: Path | bytes = job.path
    if job.exact:
        for key, value in _EXACT_SETTINGS.items():
            options.add_session_config_entry(key, value)
        if _ACCURACY_LEVEL.encode() in job.path.read_bytes():
            options.add_session_config_entry(_EXTERNAL_FOLDER, str(job.path.parent))
            source = _at_full_accuracy(job.path)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = list(job.outputs)
    return lambda: session.run(names, job.feeds)


def _at_full_accuracy(path: Path) -> bytes:
    """Without the leave to round activations to 8 bits, whose error would hide a fault."""
    model = import_module("onnx").load(path, load_external_data=False)
    graphs = [model.graph]
    for graph in graphs:
        for attribute in [attribute for node in graph.node for attribute in node.attribute]:
            if attribute.name == _ACCURACY_LEVEL:
                attribute.i = 0
            if attribute.HasField("g"):
                graphs.append(attribute.g)
    return bytes(model.SerializeToString())


def _openvino(openvino: Any, job: Job, float32: bool = True) -> Inference:
    core = openvino.Core()
    model = core.read_model(job.path)
    if model.is_dynamic():
        model.reshape({name: array.shape for name, array in job.feeds.items()})
    return openvino_inference(core, model, job, float32)


def openvino_inference(core: Any, model: Any, job: Job, float32: bool = True) -> Inference:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": job.threads}
    if float32:  # its default is bfloat16 where the CPU has that
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    arrays = list(job.feeds.values())
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


def _litert(litert: Any, job: Job) -> Inference:
    interpreter = litert.Interpreter(str(job.path), num_threads=job.threads)
    inputs = []
    for detail, array in zip(interpreter.get_input_details(), job.feeds.values(), strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
        inputs.append((detail["index"], array))
    interpreter.allocate_tensors()
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> Arrays:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


def _mnn(mnn: Any, job: Job) -> Inference:
    # Sessions are a little faster than MNN's newer modules.
    interpreter = mnn.Interpreter(str(job.path))
    session = interpreter.createSession({"backend": "CPU", "precision": "high", "numThread": job.threads})
    inputs = [(interpreter.getSessionInput(session, name), array) for name, array in job.feeds.items()]
    for tensor, array in inputs:
        interpreter.resizeTensor(tensor, array.shape)
    interpreter.resizeSession(session)
    layout = inputs[0][0].getDimensionType()
    outputs = [interpreter.getSessionOutput(session, name) for name in job.outputs]
    dtypes = {
        mnn.Halide_Type_Float: np.float32,
        mnn.Halide_Type_Uint8: np.uint8,
        mnn.Halide_Type_Int: np.int32,
    }
    if any(dtypes.get(tensor.getDataType()) != array.dtype.type for tensor, array in inputs):
        raise ValueError("its Python interface does not take this type of input")

    def on_host(tensor: Any, array: NDArray[Any]) -> Any:
        return mnn.Tensor(array.shape, tensor.getDataType(), array, layout)

    copies = [
        on_host(output, np.zeros(output.getShape(), dtypes[output.getDataType()])) for output in outputs
    ]

    def call() -> Arrays:
        for tensor, array in inputs:
            tensor.copyFrom(on_host(tensor, array))
        interpreter.runSession(session)
        for output, copy in zip(outputs, copies, strict=True):
            output.copyToHostTensor(copy)
        return [copy.getNumpyData() for copy in copies]

    return call


def _ncnn(ncnn: Any, job: Job) -> Inference:
    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.num_threads = job.threads
    if net.load_param(str(job.path)) or net.load_model(str(job.path.with_suffix(".bin"))):
        raise ValueError("it cannot load the converted model")
    if any(len(array) != 1 for array in job.feeds.values()):
        raise ValueError("it takes only a batch of one")

    def call() -> Arrays:
        with net.create_extractor() as extractor:
            for index, array in enumerate(job.feeds.values()):
                extractor.input(f"in{index}", ncnn.Mat(array[0]))
            return [np.asarray(extractor.extract(f"out{index}")[1]) for index in range(len(job.outputs))]

    return call


ENGINES = {
    "lanewise": EngineAdapter("lanewise", "lanewise", "lanewise", ("onnx", "tflite"), _lanewise),
    "onnxruntime": EngineAdapter("ONNX Runtime", "onnxruntime", "onnxruntime", ("onnx",), _onnxruntime),
    "openvino": EngineAdapter("OpenVINO", "openvino", "openvino", ("onnx", "tflite"), _openvino),
    "litert": EngineAdapter("LiteRT", "ai-edge-litert", "ai_edge_litert.interpreter", ("tflite",), _litert),
    "mnn": EngineAdapter("MNN", "mnn", "MNN", ("onnx", "tflite"), _mnn),
    "ncnn": EngineAdapter("ncnn", "ncnn", "ncnn", ("onnx",), _ncnn),
}

# The engine whose results define each format.
REFERENCES = {"onnx": "onnxruntime", "tflite": "litert"}
