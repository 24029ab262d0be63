"""Where `onnx.reference` would silently give a wrong answer: such a node is mended, or else refused."""

import onnx
from onnx import helper
from onnx.reference.op_run import OpRun

from lanewise.errors import UnsupportedError
from lanewise.graph.node import Array
from lanewise.importers.compositions.decompositions import LARGEST_FOLD
from lanewise.importers.onnx.corrections import (
    classical,
    control,
    features,
    pools,
    predictors,
    randomness,
    tensors,
)

OPERATORS: list[type[OpRun]] = [
    *control.OPERATORS,
    *features.OPERATORS,
    *pools.OPERATORS,
    *predictors.OPERATORS,
    *randomness.OPERATORS,
    *tensors.OPERATORS,
]

_ACTIVATIONS = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
_SEQUENCE_LENGTHS = 4  # the position of that input
_FIRST_RIGHT_OPSET = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "Resize": 11, "Scan": 9}


def wrong_case(node: onnx.NodeProto, opset: int) -> str | None:
    kind, given = node.op_type, {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if opset < _FIRST_RIGHT_OPSET.get(kind, 0):
        return f"{kind} before opset {_FIRST_RIGHT_OPSET[kind]}"
    if kind == "ConvTranspose" and given.get("group", 1) != 1:
        return "a grouped ConvTranspose"
    if kind == "GridSample" and b"cubic" in given.get("mode", b"") and given.get("padding_mode") == b"border":
        return "a cubic GridSample with border padding"
    if usual := _ACTIVATIONS.get(kind):
        if given.get("activations", usual) not in (usual, 2 * usual):
            return f"{kind} with other activations than the default"
        if "clip" in given or given.get("input_forget"):
            return f"{kind} with clip or input_forget"
    return classical.wrong_case(kind, given)


def check_inputs(kind: str, arrays: list[Array | None]) -> None:
    if kind in _ACTIVATIONS and len(arrays) > _SEQUENCE_LENGTHS:
        sequences, lengths = arrays[0], arrays[_SEQUENCE_LENGTHS]
        if sequences is not None and lengths is not None and (lengths != len(sequences)).any():
            raise UnsupportedError(f"onnx.reference ignores sequence_lens, so each must be {len(sequences)}")


def mend(node: onnx.NodeProto, opset: int) -> None:
    if node.op_type == "RoiAlign" and opset < 16:
        node.attribute.append(helper.make_attribute("coordinate_transformation_mode", "output_half_pixel"))
    if node.op_type == "TfIdfVectorizer":
        _weigh_by_output(node)


def _weigh_by_output(node: onnx.NodeProto) -> None:
    """Weights are optional and in the pool's order. The reference needs them, in the output's order."""
    given = {attribute.name: attribute for attribute in node.attribute}
    places = given["ngram_indexes"].ints
    weights = given.get("weights") or node.attribute.add(name="weights", type=onnx.AttributeProto.FLOATS)
    by_place = dict(zip(places, weights.floats, strict=False))
    if (count := max(places) + 1) > LARGEST_FOLD:
        raise UnsupportedError(f"an output of {count} n-grams is too large")
    weights.floats[:] = [by_place.get(place, 1.0) for place in range(count)]
