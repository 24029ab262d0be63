"""Models as ONNX Runtime's own tools write them, with their default settings."""

from importlib import import_module
from pathlib import Path
from typing import Any

import onnx

_INT4_OPSET = 21


def _optimised(model: onnx.ModelProto, path: Path) -> None:
    """What optimum and sentence-transformers call O2."""
    options = import_module("onnxruntime.transformers.fusion_options").FusionOptions("bert")
    options.enable_embed_layer_norm = False
    onnx.save(model, path)
    optimise = import_module("onnxruntime.transformers.optimizer").optimize_model
    optimise(str(path), opt_level=2, optimization_options=options).save_model_to_file(str(path))


def _in_four_bits(model: onnx.ModelProto, path: Path, **settings: Any) -> None:
    module = import_module("onnxruntime.quantization.matmul_nbits_quantizer")
    quantiser = module.MatMulNBitsQuantizer(model, **settings)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


def _at_level_four(model: onnx.ModelProto, path: Path) -> None:
    """As language models are shipped: small blocks, the tables too, and leave to quantise activations."""
    model = onnx.version_converter.convert_version(model, _INT4_OPSET)
    _in_four_bits(model, path, block_size=32, accuracy_level=4, op_types_to_quantize=("MatMul", "Gather"))


def _frozen(model: onnx.ModelProto, path: Path) -> None:
    """Without weights among its inputs: ONNX Runtime warns that it cannot optimise those."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [info.name for info in model.graph.input if info.name not in weights]
    extractor = onnx.utils.Extractor(model)
    onnx.save(extractor.extract_model(inputs, [info.name for info in model.graph.output]), path)


# By the ending that each adds to a model's name.
REWRITES = {"o2": _optimised, "4bit": _in_four_bits, "level4": _at_level_four, "frozen": _frozen}
